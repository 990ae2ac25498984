// The guard's pure calculations: how much memory a slice provably holds, and which of its processes
// are responsible for an excess.
import type { MemoryByPid } from "../gpu/report.js";
import { CONTEXT_OVERHEAD } from "../policy/context-overhead.js";
import { TOLERANCE_BYTES } from "../policy/memory-tolerance.js";

export type MemoryReadings = Readonly<{
  /** The driver's count for each of the slice's processes on the GPU. */
  own: MemoryByPid;
  /** The same for every process on the GPU. */
  all: MemoryByPid;
  gpuUsedBytes: number;
  /** Shared memory that the slice reports as imported. Untrusted, so only used to subtract. */
  importedBytes: number;
}>;

export function sumOf(memory: MemoryByPid): number {
  let total = 0;
  for (const bytes of memory.values()) total += bytes;
  return total;
}

/**
 * A lower bound on the memory that the slice holds: the sum over its processes, less whatever may
 * have been counted twice. A driver may attribute shared memory to every process that maps it, and
 * then the sum over all processes exceeds the GPU's used memory by a surplus. Managed memory is
 * attributed to no process and can mask that surplus. So unless the sum and the GPU's figure agree,
 * the slice's reported imports are subtracted, though never below its largest process.
 */
export function provenUsageBytes({
  own,
  all,
  gpuUsedBytes,
  importedBytes,
}: MemoryReadings): number {
  const attributed = sumOf(own);
  const surplus = sumOf(all) - gpuUsedBytes;
  const slack = all.size * CONTEXT_OVERHEAD.mostBytes;
  const doFiguresAgree = surplus <= 0 && -surplus <= slack;
  const maxImported = doFiguresAgree ? slack : attributed - Math.max(0, ...own.values());
  return (
    attributed - Math.max(Math.min(importedBytes, maxImported), surplus > 0 ? surplus + slack : 0)
  );
}

export type ProcessUsage = Readonly<{
  bytes: number;
  /** What it held when the slice was last within its limit. */
  earlierBytes: number;
  /** What the limiter charged it, according to the usage file. */
  chargedBytes: number;
}>;

/**
 * Ranks the processes, and returns as many as must end to free the excess. The first criterion is
 * growth that the limiter did not charge. Growth alone would blame a well-behaved process that used
 * what looked free, and uncharged memory alone would blame the largest process of a slice whose
 * usage file was wiped.
 */
export function chooseOffenders<T extends ProcessUsage>(
  candidates: readonly T[],
  excessBytes: number,
): T[] {
  const uncharged = (one: ProcessUsage): number =>
    Math.max(0, one.bytes - one.chargedBytes - TOLERANCE_BYTES);
  const grown = (one: ProcessUsage): number => Math.max(0, one.bytes - one.earlierBytes);
  const unchargedGrowth = (one: ProcessUsage): number => Math.min(uncharged(one), grown(one));
  const ranked = [...candidates].sort(
    (a, b) =>
      unchargedGrowth(b) - unchargedGrowth(a) ||
      uncharged(b) - uncharged(a) ||
      grown(b) - grown(a) ||
      b.bytes - a.bytes,
  );
  let remaining = excessBytes;
  return ranked.filter(({ bytes }) => {
    if (remaining <= 0 || bytes === 0) return false;
    remaining -= bytes;
    return true;
  });
}
