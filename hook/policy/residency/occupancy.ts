// Tracks how much of each GPU a swapping slice may be using, and notices one that does not move out.
// The driver's count decides. The slice's own figures matter only briefly, or within that count.
import { TOLERANCE_BYTES } from "../memory-tolerance.js";
import type { Facts, Part, SliceFacts } from "./facts.js";

/** Time for an allocation that began under a higher allowance to show in the driver's count. */
const IN_FLIGHT_MS = 2000;
/** Time for a limiter to answer a lower allowance. A frozen one never does. */
const ANSWER_MS = 1000;

export type TrackedPart = Part &
  Readonly<{
    /** Nobody else may be given this much. It is at least the allowance. */
    occupiedBytes: number;
    /** The part of `occupiedBytes` that no move can free. */
    pinnedBytes: number;
    /** Whether `residentBytes` differs from the previous step's. */
    isChanging: boolean;
  }>;

export type Occupancy = Readonly<{
  parts: readonly TrackedPart[];
  loweredMs: number;
  /** While it is over an allowance: the smallest sum of `occupiedBytes` so far, and since when. */
  excess: Readonly<{ leastBytes: number; sinceMs: number }> | undefined;
  /** When the driver last showed it moving in or out as it was told to. */
  progressMs: number;
  /** Until then it counts as a slice that does not move. */
  stuckUntilMs: number;
}>;

export function trackOccupancy(
  slice: SliceFacts,
  before: Occupancy | undefined,
  { nowMs, timeoutMs }: Facts,
): Occupancy {
  const earlier = ({ uuid }: Part): TrackedPart | undefined =>
    before?.parts.find((part) => part.uuid === uuid);
  const wasLowered = slice.parts.some(
    (part) => part.allowanceBytes < (earlier(part)?.allowanceBytes ?? Infinity),
  );
  const loweredMs = wasLowered || !before ? nowMs : before.loweredMs;
  const parts = slice.parts.map((part) => {
    const mayBeInFlight = nowMs - loweredMs < IN_FLIGHT_MS;
    return trackPart(part, earlier(part), mayBeInFlight);
  });

  const isOver = parts.some((part) => part.occupiedBytes > floorOrAllowance(part));
  const totalBytes = parts.reduce((total, part) => total + part.occupiedBytes, 0);
  const hasFreed = totalBytes < (before?.excess?.leastBytes ?? 0);
  const fresh = { leastBytes: totalBytes, sinceMs: nowMs };
  const excess = isOver ? (hasFreed ? fresh : (before?.excess ?? fresh)) : undefined;
  const hasMovedIn = parts.some(
    (part) => part.swappedBytes > 0 && part.heldBytes > (earlier(part)?.heldBytes ?? Infinity),
  );

  const isStuck = excess !== undefined && nowMs - excess.sinceMs >= patienceMs(slice, timeoutMs);
  const hasMovedOut = parts.some((part) => part.heldBytes < (earlier(part)?.heldBytes ?? 0));
  const stuckUntilMs = hasFreed && hasMovedOut ? -Infinity : (before?.stuckUntilMs ?? -Infinity);
  return {
    parts,
    loweredMs,
    excess,
    progressMs: (hasFreed && hasMovedOut) || hasMovedIn ? nowMs : (before?.progressMs ?? -Infinity),
    stuckUntilMs: isStuck ? nowMs + timeoutMs / 2 : stuckUntilMs,
  };
}

function trackPart(
  part: Part,
  earlier: TrackedPart | undefined,
  mayBeInFlight: boolean,
): TrackedPart {
  const { allowanceBytes, heldBytes, residentBytes, unmovableBytes } = part;
  // How far the self-reported figure is trusted beyond the driver's count.
  const believedBytes = mayBeInFlight ? (earlier?.occupiedBytes ?? Infinity) : 0;
  const occupiedBytes = Math.max(
    allowanceBytes,
    heldBytes - TOLERANCE_BYTES,
    Math.min(residentBytes, Math.max(heldBytes, believedBytes)),
  );
  const pinnedBytes = Math.min(unmovableBytes, heldBytes + TOLERANCE_BYTES, occupiedBytes);
  const isChanging = earlier !== undefined && earlier.residentBytes !== residentBytes;
  return { ...part, occupiedBytes, pinnedBytes, isChanging };
}

function floorOrAllowance({ pinnedBytes, allowanceBytes }: TrackedPart): number {
  return Math.max(pinnedBytes, allowanceBytes);
}

/** A limiter that has answered gets longer: it allocates host pages before anything leaves the GPU. */
function patienceMs({ isMovingOut, isWaiting, hasProblem }: SliceFacts, timeoutMs: number): number {
  const hasAnswered = (isMovingOut || isWaiting) && !hasProblem;
  return Math.min(timeoutMs / 2, hasAnswered ? Infinity : ANSWER_MS);
}
