// The line that tells a job's owner why its program ran out of memory on a card that had plenty.
import type { Slice } from "../../store/records.js";
import type { Usage } from "../../store/usage-file.js";
import { sameUnitFor } from "../../base/units.js";

/** What has gone wrong in a slice so far. */
export type FaultCounts = Readonly<{ refusals: number; fault: string | null }>;

export function faultCountsOf(usage: Usage | undefined): FaultCounts {
  const refusals = usage?.gpus.reduce((sum, gpu) => sum + gpu.refusals, 0) ?? 0;
  return { refusals, fault: usage?.lastRefusal ?? null };
}

/** Nothing, unless something has gone wrong since `before`. */
export function reportSince(before: FaultCounts, slice: Slice, usage: Usage): string[] {
  const { refusals, fault } = faultCountsOf(usage);
  return [
    ...(fault && fault !== before.fault ? [`job ${slice.name} was refused a call: ${fault}`] : []),
    ...(refusals > before.refusals ? describePeaks(slice, usage) : []),
  ];
}

/** One line for each GPU on which memory was refused. */
function describePeaks({ name, scope, gpus }: Slice, usage: Usage): string[] {
  return gpus.flatMap(({ index, memoryBytes }, position) => {
    const use = usage.gpus[position];
    if (!use?.refusals || memoryBytes === null) return [];
    const where = gpus.length > 1 ? `GPU ${index} of ${scope ?? ""}` : (scope ?? "");
    const format = sameUnitFor([use.lastRefusedBytes, use.peakBytes, memoryBytes]);
    const size = format(use.lastRefusedBytes);
    const refused =
      use.refusals === 1
        ? `1 allocation of ${size} was refused`
        : `${use.refusals} allocations were refused, the last of ${size}`;
    const peak = `${format(use.peakBytes)} of its ${format(memoryBytes)}`;
    return [`job ${name} peaked at ${peak} of GPU memory on ${where}; ${refused}`];
  });
}
