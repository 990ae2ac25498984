// What the listings and the metrics say about a swapping slice, and about any slice's idleness.
import { allowanceOn, isActive } from "../../policy/types.js";
import { reportsActivity, type Slice } from "../../store/records.js";
import type { GpuSwapUsage, SwapTotals, SwapUsage } from "../../store/swap-usage.js";
import { explainProblem, swapReasonOf } from "./reasons.js";

/** The first that applies is the slice's. */
export const SWAP_STATES = [
  "suspended",
  "unknown",
  "from-host",
  "moving-out",
  "moving-in",
  "waiting",
  "swapped",
  "resident",
] as const;

export type SwapState = (typeof SWAP_STATES)[number];

/** Over all of the slice's GPUs. In the state "unknown", the figures are 0 and mean nothing. */
export type SwapStatus = Readonly<{
  state: SwapState;
  /** That it waits or runs from host RAM, and why. */
  reason: string | null;
  /** Why its limiter's last move failed, and what to do. */
  problem: string | null;
  /** Swapped memory, and pages kept for the next move. */
  hostBytes: number;
  out: SwapTotals;
  in: SwapTotals;
  /** In all, and in the present wait if there is one. */
  waitedSeconds: number;
  waitingSeconds: number | null;
}>;

export type GpuSwapStatus = GpuSwapUsage &
  Readonly<{
    /** How much of the slice's memory may be on this GPU at present. */
    allowanceBytes: number;
  }>;

const NO_MOVES: SwapTotals = { moves: 0, bytes: 0, seconds: 0 };
const NO_MEMORY: GpuSwapUsage = {
  residentBytes: 0,
  unmovableBytes: 0,
  swappedBytes: 0,
  wantedBytes: 0,
};

export function swapStateOf(slice: Pick<Slice, "state">, usage: SwapUsage | undefined): SwapState {
  if (slice.state === "suspended") return "suspended";
  if (!usage) return "unknown";
  if (usage.any.fromHost) return "from-host";
  if (usage.any.movingOut) return "moving-out";
  if (usage.any.movingIn) return "moving-in";
  if (usage.any.waiting) return "waiting";
  return usage.gpus.some(({ swappedBytes }) => swappedBytes > 0) ? "swapped" : "resident";
}

/** Null for a slice that does not swap, or is still in the queue. */
export function swapStatusOf(slice: Slice, usage: SwapUsage | undefined): SwapStatus | null {
  if (!slice.swap || !isActive(slice)) return null;
  const failure = usage?.problem && explainProblem(usage.problem);
  const sinceNs = usage?.waitingSinceNs;
  return {
    state: swapStateOf(slice, usage),
    reason: swapReasonOf(slice, usage) ?? null,
    problem: failure ? `${failure.problem}; ${failure.remedy}` : null,
    hostBytes: usage?.hostBytes ?? 0,
    out: usage?.out ?? NO_MOVES,
    in: usage?.in ?? NO_MOVES,
    waitedSeconds: usage?.waitedSeconds ?? 0,
    waitingSeconds: sinceNs === undefined ? null : secondsSince(sinceNs / 1e6),
  };
}

export function gpuSwapStatusOf(
  slice: Slice,
  usage: SwapUsage | undefined,
  position: number,
): GpuSwapStatus | null {
  const grant = slice.gpus[position];
  if (!slice.swap || !grant) return null;
  return { allowanceBytes: allowanceOn(slice, grant), ...(usage?.gpus[position] ?? NO_MEMORY) };
}

/**
 * Since its last GPU work, or since its admission if it has had none. Work that waits for room
 * counts as work. Null if that is not known, as for a slice that an earlier release started.
 */
export function idleSecondsOf(
  slice: Slice,
  activeNs: number | undefined,
  swapUsage: SwapUsage | undefined,
): number | null {
  if (activeNs === undefined || !reportsActivity(slice) || !isActive(slice)) return null;
  if (swapUsage?.any.waiting) return 0;
  return secondsSince(Math.max(activeNs / 1e6, Date.parse(slice.admittedAt ?? slice.createdAt)));
}

function secondsSince(thenMs: number): number {
  return Math.max(0, Math.round(Date.now() - thenMs)) / 1000;
}
