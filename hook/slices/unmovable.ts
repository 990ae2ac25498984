// What each swapping slice says that it cannot move off its GPUs. The figure is the slice's own, so
// it only ever keeps others out, and no further than a reservation of its limit would.
import { type Candidate, swaps } from "../policy/types.js";
import type { Slice } from "../store/records.js";
import { readSwapUsage } from "../store/swap-usage.js";

export function withUnmovable(
  stateDir: string,
  candidate: Candidate,
  slices: readonly Slice[],
): Candidate {
  const entries = slices.filter(swaps).flatMap((slice) => {
    const position = slice.gpus.findIndex(({ uuid }) => uuid === candidate.uuid);
    const usage = position < 0 ? undefined : readSwapUsage(stateDir, slice)?.gpus[position];
    return usage ? [[slice.key, usage.unmovableBytes] as const] : [];
  });
  return entries.length > 0
    ? { ...candidate, unmovableBytes: Object.fromEntries(entries) }
    : candidate;
}
