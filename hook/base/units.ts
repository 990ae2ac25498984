// Size and time constants, and the formatting of sizes, percentages and durations.
export const KIB = 1024;
export const MIB = 1024 * KIB;
export const GIB = 1024 * MIB;
export const HOUR_MS = 3_600_000;

/** In GiB if that is exact with two decimals, and otherwise rounded down to MiB, KiB or bytes. */
export function formatBytes(bytes: number): string {
  if (bytes >= GIB && bytes % (GIB / 4) === 0) return `${bytes / GIB} GiB`;
  if (bytes >= MIB || bytes === 0) return `${Math.floor(bytes / MIB)} MiB`;
  return bytes >= KIB ? `${Math.floor(bytes / KIB)} KiB` : `${bytes} B`;
}

/**
 * A formatter that gives all of one message's sizes the same unit, so that they can be compared:
 * GiB rounded down to two decimals, or MiB if that would hide a difference between them.
 */
export function sameUnitFor(sizes: readonly number[]): (bytes: number) => string {
  const inGib = (bytes: number): string => `${Math.floor((bytes * 100) / GIB) / 100} GiB`;
  const distinct = [...new Set([0, ...sizes])];
  const isClear = new Set(distinct.map(inGib)).size === distinct.length;
  return isClear && sizes.some((bytes) => bytes >= GIB)
    ? inGib
    : (bytes) => `${Math.floor(bytes / MIB)} MiB`;
}

/** Removes floating-point error, so that 0.07 * 100 prints as 7. */
export function roundPercent(percent: number): number {
  return Math.round(percent * 1e4) / 1e4;
}

export function formatPercent(percent: number): string {
  return `${roundPercent(percent)}%`;
}

export function formatSeconds(seconds: number): string {
  if (seconds < 60) return `${Math.round(seconds * 10) / 10}s`;
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return `${minutes}m${Math.floor(seconds % 60)}s`;
  return `${Math.floor(minutes / 60)}h${minutes % 60}m`;
}
