// Warnings about a limit that is valid, but probably not what its user wants.
import { MIB } from "../base/units.js";

/** A CUDA context takes 518 MiB of an H100, and a program needs a little beside it. */
const SMALLEST_USEFUL_BYTES = 600 * MIB;

export function warnOfSmallLimit(limitsBytes: readonly (number | null)[]): string[] {
  const smallest = Math.min(...limitsBytes.map((bytes) => bytes ?? Infinity));
  if (smallest >= SMALLEST_USEFUL_BYTES) return [];
  const problem = `a limit of ${Math.floor(smallest / MIB)} MiB may be too small for a CUDA context`;
  return [`${problem}, which takes about 500 MiB in each process; ask for 1g or more`];
}

export const CANNOT_YIELD =
  "an earlier release started it, so it cannot yield to a higher priority until it is restarted";
