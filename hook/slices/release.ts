// Ends slices.
import type { Config } from "../policy/config.js";
import { readListing } from "../store/listing.js";
import type { Slice } from "../store/records.js";
import { inTransaction } from "./transaction.js";

/** Removes the slices whose owners are dead, and also those for which `shouldEnd` is true. */
export function releaseSlices(
  config: Config,
  shouldEnd: (slice: Slice) => boolean = () => false,
): void {
  const { live, dead } = readListing(config.stateDir);
  if (dead.length === 0 && !live.some(shouldEnd)) return; // no need to wait for the lock
  inTransaction(config, (transaction) => {
    for (const slice of transaction.slices.filter(shouldEnd)) transaction.remove(slice.key, slice);
  });
}
