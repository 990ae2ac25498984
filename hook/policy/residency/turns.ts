// Round robin among busy slices that do not fit together: the queue, and the length of a turn.
import { GIB } from "../../base/units.js";
import {
  hasEnoughAllowance,
  isWhollyResident,
  neededBytes,
  shareGpu,
  type SliceFacts,
} from "./facts.js";

/** A busy limiter updates gs_usage.active_ns about every 200 ms. */
export const IDLE_MS = 350;
const HANDOVERS_PER_TURN = 10;
const SHORTEST_TURN_MS = 1000;
/** The speed of a move in one direction. A slice reports its own, so that has an upper bound. */
const MS_PER_GIB = { assumed: 50, slowest: 250 };
const LATE_MS = 1000;

export type Turn = Readonly<{
  grantedMs: number;
  /** An estimate until the slice has arrived, and then what the handover took, if that was longer. */
  handoverMs: number;
  /** When it first had all the allowance that it needs. */
  allowedMs?: number | undefined;
  /** When it had moved in. The turn counts from here. */
  arrivedMs?: number | undefined;
}>;

export type Activity = Readonly<{
  /** When it last had work or waited for room. */
  busyMs: number;
  /** Its place in the queue, which it keeps until it has moved in for a turn. */
  queuedMs: number | undefined;
  turn: Turn | undefined;
  /** When its last turn was granted. */
  servedMs: number;
}>;

export function isBusy({ busyMs }: Activity, nowMs: number): boolean {
  return nowMs - busyMs < IDLE_MS;
}

export function trackActivity(
  slice: SliceFacts,
  before: Activity | undefined,
  all: readonly SliceFacts[],
  nowMs: number,
): Activity {
  const activeMs = slice.isWaiting ? nowMs : Math.min(slice.activeMs, nowMs);
  const busyMs = Math.max(activeMs, before?.busyMs ?? -Infinity);
  const idle = { busyMs, queuedMs: undefined, turn: undefined, servedMs: before?.servedMs ?? 0 };
  if (slice.isSuspended || !isBusy(idle, nowMs)) return idle;

  const turn = before?.turn && advance(before.turn, slice, all, nowMs);
  const needsRoom = slice.isWaiting && !hasEnoughAllowance(slice);
  const queuedMs = before?.queuedMs ?? (needsRoom ? nowMs : undefined);
  return { ...idle, turn, queuedMs: turn?.arrivedMs === undefined ? queuedMs : undefined };
}

export function newTurn(slice: SliceFacts, all: readonly SliceFacts[], nowMs: number): Turn {
  return { grantedMs: nowMs, handoverMs: estimateHandoverMs(slice, all) };
}

/** Undefined once the turn is over. */
function advance(
  turn: Turn,
  slice: SliceFacts,
  all: readonly SliceFacts[],
  nowMs: number,
): Turn | undefined {
  if (turn.arrivedMs !== undefined) {
    // The next handover counts too: a slice that allocates during its turn pushes more out.
    const next = all
      .filter((other) => other !== slice && other.isWaiting && shareGpu(slice, other))
      .map((other) => estimateHandoverMs(other, all));
    const lengthMs = HANDOVERS_PER_TURN * Math.max(turn.handoverMs, ...next);
    return nowMs - turn.arrivedMs < Math.max(SHORTEST_TURN_MS, lengthMs) ? turn : undefined;
  }
  const allowedMs = turn.allowedMs ?? (hasEnoughAllowance(slice) ? nowMs : undefined);
  if (allowedMs === undefined) return turn;
  // A slice that is frozen, or says that it is still moving in, cannot put off its turn for long.
  const longestMs = 2 * turn.handoverMs + LATE_MS;
  const hasArrived = isWhollyResident(slice);
  if (!hasArrived && nowMs - allowedMs < longestMs) return { ...turn, allowedMs };
  const tookMs = Math.min(longestMs, (hasArrived ? nowMs : allowedMs) - turn.grantedMs);
  return { ...turn, allowedMs, arrivedMs: nowMs, handoverMs: Math.max(turn.handoverMs, tookMs) };
}

/**
 * The time to move out and then in as much as the slice lacks, at the slowest speeds on its GPUs.
 * All slices there use the same speeds, so one that reports slow moves lengthens every turn alike.
 */
function estimateHandoverMs(slice: SliceFacts, all: readonly SliceFacts[]): number {
  const neighbours = all.filter((other) => shareGpu(slice, other));
  const slowest = (key: "outMsPerGib" | "inMsPerGib"): number => {
    const known = neighbours.flatMap((other) => other[key] ?? []);
    return Math.min(MS_PER_GIB.slowest, known.length > 0 ? Math.max(...known) : MS_PER_GIB.assumed);
  };
  const lackingBytes = slice.parts.reduce(
    (total, part) => total + Math.max(0, neededBytes(part) - part.residentBytes),
    0,
  );
  return (lackingBytes / GIB) * (slowest("outMsPerGib") + slowest("inMsPerGib"));
}
