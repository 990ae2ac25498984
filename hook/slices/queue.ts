// Admits waiting slices. The queue is nothing but their records, so whoever serves it may die.
//
// A container is admitted in three steps, each of which can be repeated. Its record becomes active,
// which reserves the room. Then, outside the lock, its other GPUs are hidden. Last, `waiting` is
// taken out of the record, which clears the flag that its processes wait on. Beside swapping
// slices, a reservation also has to wait for them between the first two steps (queue-room.ts).
import { messageOf } from "../base/errors.js";
import { openLog } from "../base/log.js";
import { hideGpus } from "../inject/gpu-nodes.js";
import { hostRamBytes } from "../linux/free-memory.js";
import type { Config } from "../policy/config.js";
import { hasExpired, planQueue } from "../policy/queue.js";
import { hasSwapOn } from "../policy/swap-load.js";
import { type Candidate, type Grant, type Inventory, isActive, swaps } from "../policy/types.js";
import { listSlices } from "../store/listing.js";
import { setQueueMarker } from "../store/queue-files.js";
import { type Slice, toStoredGrants } from "../store/records.js";
import { isCallersLockHeld } from "../store/user-files.js";
import { awaitsRoom } from "./queue-room.js";
import { makeRoom } from "./swap/make-room.js";
import { inTransactionIfFree, type Transaction } from "./transaction.js";

const HIDING_DEADLINE_MS = 10_000;
const MAKING_ROOM = "swapping slices are moving out of its way";

/** Read from the driver before the lock is taken. */
export type GpuFacts = Readonly<{
  inventory: Inventory;
  candidates?: readonly Candidate[] | undefined;
}>;

/** Whether anything is left for `advanceQueue` to do for this slice, now or later. */
export function isQueued(slice: Slice, nowMs = Date.now()): boolean {
  return slice.waiting !== undefined && (isActive(slice) || !hasExpired(slice, nowMs));
}

/** One pass over the queue. It takes the lock only if something changes, and never waits for it. */
export function advanceQueue(config: Config, facts: GpuFacts): void {
  let slices: readonly Slice[] = listSlices(config.stateDir);
  if (changesTo(config, slices, facts).length > 0) {
    inTransactionIfFree(config, (transaction) => {
      serveQueue(config, transaction, facts);
      slices = transaction.slices;
    });
  }
  const admitted = slices.filter(
    (slice) =>
      isActive(slice) && slice.waiting && !awaitsRoom(slice) && !isStillHiding(config, slice),
  );
  if (admitted.length === 0) return;
  for (const slice of admitted) hideOtherGpus(config, slice);
  inTransactionIfFree(config, (transaction) => {
    for (const slice of transaction.slices) {
      if (admitted.some(({ key }) => key === slice.key))
        transaction.replace({ ...slice, waiting: undefined });
    }
  });
}

/** A rootless container's GPUs are hidden by a process of its user (rootless-hiding.ts), which may hang. */
function isStillHiding({ stateDir }: Config, slice: Slice): boolean {
  const isLate = Date.now() - Date.parse(slice.admittedAt ?? "") > HIDING_DEADLINE_MS;
  return slice.uid !== undefined && !isLate && isCallersLockHeld(stateDir, slice);
}

export function clearMarkerIfEmpty(config: Config): void {
  inTransactionIfFree(config, ({ slices }) =>
    setQueueMarker(
      config.stateDir,
      slices.some((slice) => isQueued(slice)),
    ),
  );
}

/** The first step, for every slice that fits. A newcomer does this too, so that it overtakes nobody. */
export function serveQueue(config: Config, transaction: Transaction, facts: GpuFacts): void {
  if (!facts.candidates) return;
  for (const slice of changesTo(config, transaction.slices, facts)) {
    if (isActive(slice)) transaction.checkAllRecorded();
    transaction.replace(slice);
    if (!isActive(slice)) continue;
    transaction.events.push(["admitted", makeRoom(config, transaction, slice, facts.candidates)]);
  }
}

/** The records that one pass would rewrite. */
function changesTo(
  config: Config,
  slices: readonly Slice[],
  { inventory, candidates = [] }: GpuFacts,
): Slice[] {
  const now = new Date();
  const { admitted, blocked, head } = planQueue({
    policy: config,
    slices,
    candidates,
    hostRamBytes,
    nowMs: now.getTime(),
  });
  const starting = [...admitted].map(([slice, grants]): Slice => {
    const { waiting } = slice;
    const hiding = waiting?.hiding && {
      ...waiting.hiding,
      minors: minorsOutside(grants, waiting.hiding.minors, inventory),
    };
    const room = !swaps(slice) &&
      hasSwapOn(grants, slices) && { awaitsRoom: true, reason: MAKING_ROOM };
    return {
      ...slice,
      state: "active",
      admittedAt: now.toISOString(),
      gpus: toStoredGrants(grants),
      waiting: waiting && (hiding ?? room) ? { ...waiting, hiding, ...room } : undefined,
    };
  });
  const staying = [...blocked].flatMap(([slice, { reason }]) => {
    const { waiting } = slice;
    const headSince = waiting?.headSince ?? (slice === head ? now.toISOString() : undefined);
    if (!waiting || (waiting.reason === reason && waiting.headSince === headSince)) return [];
    return { ...slice, waiting: { ...waiting, reason, headSince } };
  });
  return [...starting, ...staying];
}

/** Of the device nodes with these minor numbers, those whose GPUs are not in `grants`. */
export function minorsOutside(
  grants: readonly Grant[],
  minors: readonly number[],
  inventory: Inventory,
): number[] {
  const own = inventory.gpus.filter((gpu) => grants.some(({ uuid }) => uuid === gpu.uuid));
  return minors.filter((minor) => !own.some((gpu) => gpu.minor === minor));
}

/** If it fails the container still starts, and the limiter refuses memory on the other GPUs. */
function hideOtherGpus(config: Config, { key, engine, id, name, waiting }: Slice): void {
  try {
    if (waiting?.hiding) hideGpus(waiting.hiding, waiting.hiding.minors);
  } catch (error) {
    openLog(config.logFile).error(
      { key, engine, id, name },
      `cannot hide the other GPUs: ${messageOf(error)}`,
    );
  }
}
