// A reservation that is admitted from the queue starts only once the swapping slices on its GPUs
// have made room. Whoever serves the queue has other work too, so it looks again on each pass.
import type { DriverReport } from "../gpu/report.js";
import type { Config } from "../policy/config.js";
import { hasExpired } from "../policy/queue.js";
import type { Slice } from "../store/records.js";
import { roomRefusal } from "./swap/make-room.js";
import { inTransactionIfFree } from "./transaction.js";

export function awaitsRoom({ waiting }: Slice): boolean {
  return waiting?.awaitsRoom === true;
}

/** `slices` must have been listed before `report` was read, or it could be older than an admission. */
export function checkRoomOfAdmitted(
  config: Config,
  slices: readonly Slice[],
  report: DriverReport,
): void {
  for (const seen of slices.filter(awaitsRoom)) {
    const refusal = roomRefusal(config, seen, slices, report);
    const nowMs = Date.now();
    const isLate = nowMs - Date.parse(seen.admittedAt ?? "") > config.swap.timeoutMs;
    if (refusal && !isLate && !hasExpired(seen, nowMs)) continue;
    inTransactionIfFree(config, (transaction) => {
      const slice = transaction.slices.find(({ key }) => key === seen.key);
      if (!slice || !awaitsRoom(slice) || slice.admittedAt !== seen.admittedAt) return;
      if (!refusal) {
        transaction.replace(withRoom(slice, nowMs));
        return;
      }
      const retryAt = new Date(nowMs + config.swap.timeoutMs).toISOString();
      const queued = transaction.replace(backInQueue(slice, refusal.problem, retryAt));
      transaction.events.push(["queued", queued]);
    });
  }
}

/** A container goes on waiting until its other GPUs are hidden. */
function withRoom(slice: Slice, nowMs: number): Slice {
  const { waiting } = slice;
  return {
    ...slice,
    admittedAt: new Date(nowMs).toISOString(),
    waiting: waiting?.hiding && { ...waiting, awaitsRoom: undefined },
  };
}

/** It gives up the reservation and keeps its place. From now on it waits for the GPUs that it got. */
function backInQueue(slice: Slice, reason: string, retryAt: string): Slice {
  return {
    ...slice,
    state: "waiting",
    admittedAt: undefined,
    waiting: { ...slice.waiting, count: slice.gpus.length, reason, retryAt, awaitsRoom: undefined },
  };
}
