// Adds up the entries of the history, clipped to a period. It keeps no entry, only sums.
import { GIB, HOUR_MS } from "../../base/units.js";
import type { Entry, GpuEntry } from "./entry.js";
import type { Period } from "./period.js";
import { type SwapFigures, SwapSums } from "./swap-sums.js";

export type Figures = Readonly<{
  slices: number;
  /** Those of `slices` whose end nobody saw. They ran for at least as long as is counted. */
  unobservedEnds: number;
  reservedGibHours: number;
  waitedSeconds: number;
  refusedRequests: number;
  /** Null if no slice's usage file could be read. */
  selfReported: Readonly<{
    /** Peak against highest limit, each slice weighted by the time that it ran. */
    peakPercent: number;
    gpuHours: number;
    refusedAllocations: number;
  }> | null;
  /** Only if one of the slices swaps. */
  swap?: SwapFigures;
}>;

export type UserRow = Readonly<{ user: string | null }> & Figures;
/** Null is for what never got a GPU: refused requests, and slices that only waited. */
export type GpuRow = Readonly<{ gpu: number | null; uuid: string | null }> & Figures;
export type SliceRow = Readonly<{ entry: Entry; limitBytes: number; peakBytes: number }> & Figures;

class Sums {
  #slices = 0;
  #unobservedEnds = 0;
  #reservedByteMs = 0;
  #waitedMs = 0;
  #refusedRequests = 0;
  #hasUsage = false;
  #peakByteMs = 0;
  #limitByteMs = 0;
  #busyMs = 0;
  #refusedAllocations = 0;
  #swap: SwapSums | undefined;

  constructor(private readonly period: Period) {}

  add(entry: Entry, gpus: readonly GpuEntry[]): this {
    const { createdMs, startMs, endMs, end } = entry;
    if (end === "refused") this.#refusedRequests++;
    else this.#slices++;
    if (end === "reboot" || end === "unobserved") this.#unobservedEnds++;
    this.#waitedMs += this.#overlapMs(createdMs, startMs ?? endMs);
    if (startMs === null) return this;
    const byteMsBefore = this.#reservedByteMs;
    for (const gpu of gpus) this.#addGpu(gpu, startMs, endMs);
    if (entry.swap) {
      const share = this.#overlapMs(startMs, endMs) / Math.max(1, endMs - startMs);
      (this.#swap ??= new SwapSums()).add(entry, gpus, this.#reservedByteMs - byteMsBefore, share);
    }
    return this;
  }

  #addGpu(gpu: GpuEntry, startMs: number, endMs: number): void {
    let fromMs = startMs;
    for (const [untilMs, limitBytes] of gpu.earlierLimits ?? []) {
      this.#reservedByteMs += limitBytes * this.#overlapMs(fromMs, Math.min(untilMs, endMs));
      fromMs = Math.max(fromMs, untilMs);
    }
    this.#reservedByteMs += gpu.limitBytes * this.#overlapMs(fromMs, endMs);
    if (!gpu.selfReported) return;

    // The usage file has totals and no times, so GPU time is spread evenly over the slice's life.
    const { peakBytes, busyMs, refusals } = gpu.selfReported;
    const ranMs = this.#overlapMs(startMs, endMs);
    this.#hasUsage = true;
    this.#peakByteMs += peakBytes * Math.max(1, ranMs);
    this.#limitByteMs += highestLimit(gpu) * Math.max(1, ranMs);
    this.#busyMs += ranMs > 0 ? (busyMs * ranMs) / (endMs - startMs) : 0;
    this.#refusedAllocations += refusals;
  }

  #overlapMs(fromMs: number, toMs: number): number {
    return Math.max(0, Math.min(toMs, this.period.untilMs) - Math.max(fromMs, this.period.sinceMs));
  }

  figures(): Figures {
    return {
      slices: this.#slices,
      unobservedEnds: this.#unobservedEnds,
      reservedGibHours: round(this.#reservedByteMs / GIB / HOUR_MS, 1e6),
      waitedSeconds: this.#waitedMs / 1000,
      refusedRequests: this.#refusedRequests,
      selfReported: this.#hasUsage
        ? {
            peakPercent: round((100 * this.#peakByteMs) / Math.max(1, this.#limitByteMs), 10),
            gpuHours: round(this.#busyMs / HOUR_MS, 1e6),
            refusedAllocations: this.#refusedAllocations,
          }
        : null,
      ...(this.#swap && { swap: this.#swap.figures() }),
    };
  }
}

/** The user who reserved the most comes first. */
export function reportByUser(entries: Iterable<Entry>, period: Period): UserRow[] {
  const users = new Map<string | undefined, Sums>();
  for (const entry of entries) {
    if (!isInPeriod(entry, period)) continue;
    const sums = users.get(entry.user) ?? new Sums(period);
    users.set(entry.user, sums.add(entry, entry.gpus));
  }
  return [...users]
    .map(([user = null, sums]) => ({ user, ...sums.figures() }))
    .sort((a, b) => b.reservedGibHours - a.reservedGibHours);
}

/** A GPU is known by its UUID, and shown with the latest index that it had. */
export function reportByGpu(entries: Iterable<Entry>, period: Period): GpuRow[] {
  const gpus = new Map<string, { index: number; seenMs: number; sums: Sums }>();
  let unplaced: Sums | undefined;
  for (const entry of entries) {
    if (!isInPeriod(entry, period)) continue;
    if (entry.gpus.length === 0) (unplaced ??= new Sums(period)).add(entry, []);
    for (const gpu of entry.gpus) {
      const known = gpus.get(gpu.uuid) ?? { index: 0, seenMs: 0, sums: new Sums(period) };
      if (entry.createdMs >= known.seenMs)
        [known.index, known.seenMs] = [gpu.index, entry.createdMs];
      known.sums.add(entry, [gpu]);
      gpus.set(gpu.uuid, known);
    }
  }
  const rows = [...gpus]
    .map(([uuid, { index, sums }]) => ({ gpu: index, uuid, ...sums.figures() }))
    .sort((a, b) => a.gpu - b.gpu);
  return unplaced ? [...rows, { gpu: null, uuid: null, ...unplaced.figures() }] : rows;
}

/** In the order of `entries`, one at a time. Sizes are added up over the slice's GPUs. */
export function* reportBySlice(entries: Iterable<Entry>, period: Period): Generator<SliceRow> {
  for (const entry of entries) {
    if (!isInPeriod(entry, period)) continue;
    yield {
      entry,
      limitBytes: entry.gpus.reduce((sum, gpu) => sum + highestLimit(gpu), 0),
      peakBytes: entry.gpus.reduce((sum, gpu) => sum + (gpu.selfReported?.peakBytes ?? 0), 0),
      ...new Sums(period).add(entry, entry.gpus).figures(),
    };
  }
}

function isInPeriod({ createdMs, endMs }: Entry, { sinceMs, untilMs }: Period): boolean {
  return createdMs < untilMs && (endMs > sinceMs || createdMs >= sinceMs);
}

function highestLimit({ limitBytes, earlierLimits }: GpuEntry): number {
  return (
    earlierLimits?.reduce((most, [, bytes]) => Math.max(most, bytes), limitBytes) ?? limitBytes
  );
}

function round(value: number, stepsPerUnit: number): number {
  return Math.round(value * stepsPerUnit) / stepsPerUnit;
}
