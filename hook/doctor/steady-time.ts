// Finds the times at which a low load had to yield to the probe's stream, and what it did in them.
//
// A stream that is kept from its CPU leaves gaps. The limiter rightly lets a low load use those, and
// after several short bursts it pauses nobody until one has lasted 20 ms. So the load's average speed
// can show that it yields, but only its speed within long bursts can show that it does not.
import type { LoadReport } from "./probe.js";

/** Less than the limiter's least hold time, MIN_HOLD_NS in gaps.c. */
const MAX_GAP_MS = 2;
/** PAYING_BURST_NS in hold.c, and a little for the pause to take effect. */
const SETTLING_MS = 25;

/** How many kernels the low load finished in a time. */
export type Progress = Readonly<{ ms: number; kernels: number }>;

/** Its progress while the stream was steady, and in all the time that was measured. */
export type LowProgress = Readonly<{ steady: Progress; overall: Progress }>;

export const NO_PROGRESS: LowProgress = {
  steady: { ms: 0, kernels: 0 },
  overall: { ms: 0, kernels: 0 },
};

type Span = { fromMs: number; toMs: number };

/** Adds one trial to `earlier`. A batch of the low load must be one kernel. */
export function addTrial(
  earlier: LowProgress,
  stream: Pick<LoadReport, "batchEndsMs">,
  low: Omit<LoadReport, "kernelsPerSecond">,
): LowProgress {
  const add = ({ ms, kernels }: Progress, { fromMs, toMs }: Span): Progress => ({
    ms: ms + Math.max(0, toMs - fromMs),
    kernels: kernels + low.batchEndsMs.filter((endMs) => endMs > fromMs && endMs <= toMs).length,
  });
  const steadySpans = burstsOf(stream.batchEndsMs).map(({ fromMs, toMs }) => ({
    fromMs: Math.max(fromMs + SETTLING_MS, low.fromMs),
    toMs: Math.min(toMs, low.toMs),
  }));
  return { steady: steadySpans.reduce(add, earlier.steady), overall: add(earlier.overall, low) };
}

function burstsOf(launchesMs: readonly number[]): Span[] {
  const bursts: Span[] = [];
  for (const atMs of launchesMs) {
    const last = bursts.at(-1);
    if (last && atMs - last.toMs <= MAX_GAP_MS) last.toMs = atMs;
    else bursts.push({ fromMs: atMs, toMs: atMs });
  }
  return bursts;
}
