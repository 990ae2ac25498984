// What the history says about one slice, or one refused request (oci-config/history.schema.json).
import type { Grant } from "../types.js";

export const HISTORY_VERSION = 1;
export const MAX_EARLIER_LIMITS = 64;

/** A memory limit that was in force until a resize. */
export type EarlierLimit = readonly [untilMs: number, limitBytes: number];

/** From the usage file, to which the slice's own processes can write anything. */
export type SelfReported = Readonly<{
  peakBytes: number;
  busyMs: number;
  refusals: number;
  /** Only of a swapping slice, as they were when the entry was made. */
  residentBytes?: number;
  swappedBytes?: number;
  unmovableBytes?: number;
}>;

/** From the same file, over all of the slice's GPUs. `movedBytes` counts both directions. */
export type SwapReported = Readonly<
  Record<"movesOut" | "movesIn" | "movedBytes" | "waitedMs" | "hostBytes", number>
>;

export type GpuEntry = Readonly<{
  uuid: string;
  index: number;
  limitBytes: number;
  /** Oldest first. */
  earlierLimits?: readonly EarlierLimit[] | undefined;
  selfReported?: SelfReported | undefined;
}>;

/**
 * For "unobserved" and "reboot" nobody saw the end, and `endMs` is the slice's last sign of life.
 * For "running" and "waiting" it is the time at which the entry was made.
 */
export type End = "running" | "waiting" | "released" | "unobserved" | "reboot" | "refused";

export type Entry = Readonly<{
  version: number;
  key: string;
  engine: string;
  id: string;
  name: string;
  user?: string | undefined;
  createdMs: number;
  /** When it was admitted. If it never was, this is null and `gpus` is empty. */
  startMs: number | null;
  endMs: number;
  end: End;
  gpus: readonly GpuEntry[];
  /** Only for a swapping slice. */
  swap?: Readonly<{ selfReported?: SwapReported | undefined }> | undefined;
}>;

/** A key is unique only among the slices that exist together. */
export function identityOf({ key, createdMs }: Pick<Entry, "key" | "createdMs">): string {
  return `${key}-${createdMs}`;
}

export function isOpen({ end }: Entry): boolean {
  return end === "running" || end === "waiting";
}

/** No limit counts as all of the GPU's usable memory. Unlike quotas, this includes `reservedMemory`. */
export function countedBytes({ memoryBytes, usableBytes }: Grant): number {
  return memoryBytes ?? usableBytes;
}

/**
 * The list is bounded. When it is full, the two neighbours that together lasted the shortest time
 * become one, with their time-weighted mean. That leaves the slice's total GiB-hours as it was.
 */
export function addEarlierLimit(
  limits: readonly EarlierLimit[],
  added: EarlierLimit,
  startMs: number,
): EarlierLimit[] {
  const all = [...limits, added];
  if (all.length <= MAX_EARLIER_LIMITS) return all;
  const fromMs = (at: number): number => all[at - 1]?.[0] ?? startMs;
  const spans = all.slice(1).map(([untilMs], at) => untilMs - fromMs(at));
  const at = spans.indexOf(Math.min(...spans));
  const [[middleMs, first] = added, [untilMs, second] = added] = all.slice(at);
  const [firstMs, secondMs] = [Math.max(0, middleMs - fromMs(at)), Math.max(1, untilMs - middleMs)];
  const mean = (first * firstMs + second * secondMs) / (firstMs + secondMs);
  return all.toSpliced(at, 2, [untilMs, Math.round(mean)]);
}
