// Ends slices.
import type { Config } from "../policy/config.js";
import { hasPid } from "../store/holders.js";
import { readListing } from "../store/listing.js";
import { LivenessCheck } from "../store/liveness.js";
import type { Slice } from "../store/records.js";
import { inTransaction, inTransactionIfFree } from "./transaction.js";

/**
 * Removes the slices for which `shouldEnd` is true, and those whose owners are dead. It waits for the
 * state lock only for the former.
 */
export function releaseSlices(
  config: Config,
  shouldEnd: (slice: Slice) => boolean = () => false,
): void {
  const { live, dead } = readListing(config.stateDir);
  if (!live.some(shouldEnd) && !dead.some(({ slice }) => slice && shouldEnd(slice))) {
    if (dead.length > 0) inTransactionIfFree(config);
    return;
  }
  inTransaction(config, (transaction) => {
    for (const slice of transaction.slices.filter(shouldEnd)) transaction.remove(slice.key, slice);
  });
}

/** Takes a process off a slice's holders, and removes the slice if no other is left. */
export function dropHolder(config: Config, key: string, pid: number): void {
  inTransaction(config, (transaction) => {
    const slice = transaction.slices.find((each) => each.key === key);
    if (!slice) return;
    const holders = new LivenessCheck()
      .remainingHolders(slice)
      .filter((holder) => !hasPid(holder, pid));
    if (holders.length > 0) transaction.replace({ ...slice, holders });
    else transaction.remove(key, slice);
  });
}
