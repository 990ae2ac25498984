// The only way to create a slice: decide, store the record, inject the limiter.
import { SliceError } from "../base/errors.js";
import { libraryDirsOf, readInventory } from "../gpu/inventory.js";
import { attachSlice, checkTarget } from "../inject/attach.js";
import { preloadSlice } from "../inject/preload.js";
import { unshareMounts } from "../linux/namespaces.js";
import { processView } from "../linux/process-view.js";
import type { Config } from "../policy/config.js";
import { checkHasGpus, decide, needsSlice } from "../policy/decide.js";
import type { Grant, Inventory } from "../policy/types.js";
import { asHolder, hasPid } from "../store/holders.js";
import { listSlices } from "../store/listing.js";
import { LivenessCheck } from "../store/liveness.js";
import { dropOtherSlicesMounts } from "../store/propagation.js";
import { isOwnedBy, newRecord, type Owner, type Slice } from "../store/records.js";
import { releaseSlices } from "./release.js";
import type { SliceSpec } from "./spec.js";
import { inTransaction } from "./transaction.js";

type Decide = (slices: readonly Slice[]) => Grant[];

/**
 * Returns undefined if the workload needs no slice. Call it in the host's mount namespace, since it
 * mounts under the state directory. A caller that has read the inventory already passes it in.
 */
export function createSlice(config: Config, spec: SliceSpec, known?: Inventory): Slice | undefined {
  if (!needsSlice(spec.request, config, spec.gpus)) return undefined;
  checkHasGpus(spec);
  const inventory = known ?? readInventory(config.nvmlLibrary);
  const decideAmong: Decide = (slices) => decide(spec, { policy: config, inventory, slices });
  const { owner, injection } = spec;
  if (injection.into !== "environment") checkOwnProc();

  if (injection.into === "nothing-yet") return reserve(config, owner, decideAmong);
  if (injection.into === "environment") {
    const others = listSlices(config.stateDir);
    const slice = newRecord(config, owner, decideAmong(others), others);
    preloadSlice(config.stateDir, slice, others, injection.self);
    return slice;
  }

  // Whatever does not depend on the other slices is refused before anything is reserved.
  if (decideAmong([]).length === 0) return undefined;
  const target =
    injection.into === "container"
      ? injection
      : { ...injection, pid: process.pid, rootfs: "/", libraryDirs: libraryDirsOf(inventory) };
  checkTarget(target, injection.program);

  const isHeldByMounts = injection.into === "new-namespace";
  const slice = reserve(config, { ...owner, isHeldByMounts }, decideAmong);
  try {
    if (injection.into === "new-namespace") unshareMounts();
    attachSlice(config.stateDir, slice, target);
    if (injection.into === "new-namespace") dropOtherSlicesMounts(config.stateDir, slice.key);
  } catch (error) {
    releaseSlices(config, ({ key }) => key === slice.key); // crun runs no poststop after a failure
    throw error;
  }
  return slice;
}

/** The owner's PID would name some other process, whose end would release the slice. */
function checkOwnProc(): void {
  if (processView().pidNamespace !== undefined) return;
  const problem = "/proc belongs to another PID namespace than this process";
  throw new SliceError("HOST_FAULT", problem, "mount its own, as `unshare --mount-proc` does");
}

/** An owner that has a slice already, as a job has from its second step on, joins that slice. */
function reserve(config: Config, owner: Owner, decideAmong: Decide): Slice {
  return inTransaction(config, (transaction) => {
    const { slices } = transaction;
    const existing = slices.find((slice) => isOwnedBy(slice, owner));
    if (!existing) {
      transaction.checkAllRecorded();
      return transaction.add(newRecord(config, owner, decideAmong(slices), slices));
    }
    const earlier = new LivenessCheck()
      .remainingHolders(existing)
      .filter((holder) => !owner.holders.some(({ pid }) => hasPid(holder, pid)));
    const holders = [...earlier, ...owner.holders.map(asHolder)];
    return transaction.replace({ ...existing, holders });
  });
}
