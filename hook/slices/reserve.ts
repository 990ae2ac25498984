// The part of creating a slice that runs under the state lock: the decision and the record.
// Where swapping slices have to make room, it also waits for that, without the lock.
import { AGENT_START_COMMAND, SliceError } from "../base/errors.js";
import { hostRamBytes } from "../linux/free-memory.js";
import { processView } from "../linux/process-view.js";
import { MAX_SLICES } from "../policy/admission.js";
import type { Config } from "../policy/config.js";
import { decide } from "../policy/decide.js";
import { hasSwapOn } from "../policy/swap-load.js";
import { asHolder, hasPid } from "../store/holders.js";
import { LivenessCheck } from "../store/liveness.js";
import { isAgentRunning } from "../store/queue-files.js";
import { isOwnedBy, newRecord, type Owner, type Slice } from "../store/records.js";
import { readCandidates } from "./candidates.js";
import { type Memberships, storeGroups } from "./groups.js";
import { type GpuFacts, serveQueue } from "./queue.js";
import { releaseSlices } from "./release.js";
import type { SliceSpec } from "./spec.js";
import { makeRoom, waitForRoom } from "./swap/make-room.js";
import { inTransaction } from "./transaction.js";

const MAX_SLICES_PER_USER = 256;

/** Everything that is slow to learn, and is therefore read before the lock is taken. */
export type Facts = GpuFacts & Readonly<{ memberships: Memberships }>;

type Outcome = Readonly<{ slice: Slice; isBesideSwap?: boolean }> | "needs-candidates";

/** An owner that has a slice already, as a job has from its second step on, joins that slice. */
export function reserve(config: Config, spec: SliceSpec, facts: Facts): Slice {
  checkOwnProc();
  const outcome = reserveUnderLock(config, spec, facts);
  // A named reservation asks for the driver's figures only once it has met a swapping slice.
  if (outcome === "needs-candidates") {
    const read = readCandidates(config, { withDistances: true });
    return reserve(config, spec, { ...facts, ...read });
  }
  const { slice, isBesideSwap } = outcome;
  if (isBesideSwap) releasingOnFailure(config, slice, () => waitForRoom(config, slice));
  return slice;
}

/** crun runs no poststop hook after a failure. */
export function releasingOnFailure<T>(config: Config, slice: Slice, action: () => T): T {
  try {
    return action();
  } catch (error) {
    releaseSlices(config, ({ key }) => key === slice.key);
    throw error;
  }
}

function reserveUnderLock(config: Config, spec: SliceSpec, facts: Facts): Outcome {
  return inTransaction(config, (transaction) => {
    checkUsersSlice(spec.owner, transaction.slices);
    const existing = transaction.slices.find((slice) => isOwnedBy(slice, spec.owner));
    if (existing) return { slice: transaction.replace(withHolders(existing, spec.owner)) };

    transaction.checkAllRecorded();
    storeGroups(transaction, facts.memberships);
    serveQueue(config, transaction, facts);
    const { slices } = transaction;
    const decision = decide(spec, { ...facts, policy: config, slices, hostRamBytes });
    if (!decision) throw new Error("no slice is needed, though checkRequest said so");
    if (decision.waiting && spec.kind === "container" && !isAgentRunning(config.stateDir)) {
      const problem = `the container would have to wait (${decision.waiting.reason}), and the agent that admits waiting containers is not running`;
      throw new SliceError(
        "OVER_CAPACITY",
        problem,
        `start it with ${AGENT_START_COMMAND}, or drop gpuslice.wait`,
      );
    }
    const isBesideSwap = !decision.waiting && hasSwapOn(decision.gpus, slices);
    if (isBesideSwap && !facts.candidates) return "needs-candidates";
    const slice = transaction.add(newRecord(config, spec, decision, slices));
    if (decision.waiting) return { slice };
    return { slice: makeRoom(config, transaction, slice, facts.candidates), isBesideSwap };
  });
}

/** A user's request never joins a slice. However small the slices are, room is left for root's. */
export function checkUsersSlice({ uid, scope }: Owner, slices: readonly Slice[]): void {
  if (uid === undefined) return;
  const ofUsers = slices.filter((slice) => slice.uid !== undefined);
  const own = ofUsers.filter((slice) => slice.uid === uid);
  if (own.some((slice) => slice.scope === scope)) {
    const problem = "this process has a slice already";
    throw new SliceError("BAD_USAGE", problem, "change that one with `gpuslice update`");
  }
  if (own.length < MAX_SLICES_PER_USER && ofUsers.length < MAX_SLICES / 2) return;
  const problem = `without root, a user can have ${MAX_SLICES_PER_USER} slices and all users together ${MAX_SLICES / 2}, waiting ones included`;
  throw new SliceError("OVER_CAPACITY", problem, `you have ${own.length}; wait until some end`);
}

/** The owner's PID would name some other process, whose end would release the slice. */
export function checkOwnProc(): void {
  if (processView().pidNamespace !== undefined) return;
  const problem = "/proc belongs to another PID namespace than this process";
  throw new SliceError("HOST_FAULT", problem, "mount its own, as `unshare --mount-proc` does");
}

function withHolders(slice: Slice, { holders }: Owner): Slice {
  const earlier = new LivenessCheck()
    .remainingHolders(slice)
    .filter((holder) => !holders.some(({ pid }) => hasPid(holder, pid)));
  return { ...slice, holders: [...earlier, ...holders.map(asHolder)] };
}
