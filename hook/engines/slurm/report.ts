// The line that tells a job's owner why its program ran out of memory on a card that had plenty.
import type { Slice } from "../../state/records.js";
import type { Usage } from "../../state/usage-file.js";
import { formatBytes } from "../../units.js";

export function countRefusals(usage: Usage | undefined): number {
  return usage?.gpus.reduce((sum, { refusals }) => sum + refusals, 0) ?? 0;
}

/** One line for each GPU on which memory was refused. */
export function describePeaks({ name, scope, gpus }: Slice, usage: Usage): string[] {
  return gpus.flatMap(({ index, memoryBytes }, place) => {
    const use = usage.gpus[place];
    if (!use?.refusals || memoryBytes === null) return [];
    const where = gpus.length > 1 ? `GPU ${index} of ${scope ?? ""}` : (scope ?? "");
    const size = formatBytes(use.lastRefusedBytes);
    const refused =
      use.refusals === 1
        ? `1 allocation of ${size} was refused`
        : `${use.refusals} allocations were refused, the last of ${size}`;
    const peak = `${formatBytes(use.peakBytes)} of its ${formatBytes(memoryBytes)}`;
    return [`job ${name} peaked at ${peak} of GPU memory on ${where}; ${refused}`];
  });
}
