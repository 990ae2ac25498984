// The guard's arithmetic: whether a slice is certainly over its limit, and who took it there.
import { MIB } from "../base/units.js";
import type { MemoryByPid } from "../gpu/monitor.js";

/** For drivers that book a little to a process that its limiter never sees. */
export const TOLERANCE_BYTES = 64 * MIB;

/** Driver 580 uses about 8 MiB for each context that it books to no process. */
const UNBOOKED_BYTES_PER_PROCESS = 16 * MIB;

export type Evidence = Readonly<{
  /** The slice's processes on the GPU, and all of the GPU's. */
  own: MemoryByPid;
  all: MemoryByPid;
  cardUsedBytes: number;
  /** What the slice says that its processes imported. It can excuse, and never accuse. */
  importedBytes: number;
}>;

export function sumOf(holdings: MemoryByPid): number {
  let total = 0;
  for (const bytes of holdings.values()) total += bytes;
  return total;
}

/**
 * What the slice holds for certain. A driver may book shared memory to every process that maps it;
 * then the processes add up to more than the card has in use. Managed memory, booked to nobody,
 * can hide that surplus, so the slice's own word counts unless the two figures agree.
 */
export function certainBytes({ own, all, cardUsedBytes, importedBytes }: Evidence): number {
  const booked = sumOf(own);
  const surplus = sumOf(all) - cardUsedBytes;
  const slack = all.size * UNBOOKED_BYTES_PER_PROCESS;
  const doFiguresAgree = surplus <= 0 && -surplus <= slack;
  const believable = doFiguresAgree ? slack : booked - Math.max(0, ...own.values());
  return booked - Math.max(Math.min(importedBytes, believable), surplus > 0 ? surplus + slack : 0);
}

export type Suspect = Readonly<{
  bytes: number;
  /** What it held when the slice was last within its limit. */
  earlierBytes: number;
  /** What the usage file has for it. */
  chargedBytes: number;
}>;

/**
 * The fewest processes whose end frees the excess. First come those that grew by memory for which
 * they were not charged: growth alone would point at an honest process that filled what seemed
 * free, and the charge alone at the largest one in a slice whose usage file was wiped.
 */
export function chooseOffenders<T extends Suspect>(
  suspects: readonly T[],
  excessBytes: number,
): T[] {
  const uncharged = (one: Suspect): number =>
    Math.max(0, one.bytes - one.chargedBytes - TOLERANCE_BYTES);
  const grown = (one: Suspect): number => Math.max(0, one.bytes - one.earlierBytes);
  const guilt = (one: Suspect): number => Math.min(uncharged(one), grown(one));
  const ranked = [...suspects].sort(
    (a, b) =>
      guilt(b) - guilt(a) ||
      uncharged(b) - uncharged(a) ||
      grown(b) - grown(a) ||
      b.bytes - a.bytes,
  );
  let left = excessBytes;
  return ranked.filter(({ bytes }) => {
    if (left <= 0 || bytes === 0) return false;
    left -= bytes;
    return true;
  });
}
