export const KIB = 1024;
export const MIB = 1024 * KIB;
export const GIB = 1024 * MIB;

/** A size for people: exact in GiB where two decimals do, and otherwise in MiB. */
export function formatBytes(bytes: number): string {
  if (bytes >= GIB && bytes % (GIB / 4) === 0) return `${bytes / GIB} GiB`;
  if (bytes >= MIB || bytes === 0) return `${Math.floor(bytes / MIB)} MiB`;
  return bytes >= KIB ? `${Math.floor(bytes / KIB)} KiB` : `${bytes} B`;
}

/** Drops the noise that binary fractions leave: 0.3 * 100 is 30. */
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
