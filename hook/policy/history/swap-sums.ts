// Adds up what the history says about swap, for one row of a report.
import { GIB, HOUR_MS } from "../../base/units.js";
import type { Entry, GpuEntry, SwapReported } from "./entry.js";

export type SwapFigures = Readonly<{
  /** The parts of the row's `slices` and `reservedGibHours` that are swapping slices'. */
  slices: number;
  gibHours: number;
  /** Null if no slice's usage file could be read. */
  selfReported: Readonly<{
    movesOut: number;
    movesIn: number;
    movedBytes: number;
    waitedSeconds: number;
    /** These four are as of now, over the slices that still run. */
    residentBytes: number;
    swappedBytes: number;
    unmovableBytes: number;
    hostBytes: number;
  }> | null;
}>;

export class SwapSums {
  #slices = 0;
  #limitByteMs = 0;
  #hasUsage = false;
  #waitedMs = 0;
  readonly #moves = { movesOut: 0, movesIn: 0, movedBytes: 0 };
  readonly #now = { residentBytes: 0, swappedBytes: 0, unmovableBytes: 0, hostBytes: 0 };

  /** `limitByteMs` is the slice's within the period, and `share` the part of its life that is. */
  add(entry: Entry, gpus: readonly GpuEntry[], limitByteMs: number, share: number): void {
    this.#slices++;
    this.#limitByteMs += limitByteMs;
    const reported = entry.swap?.selfReported;
    if (!reported) return;
    this.#hasUsage = true;
    this.#waitedMs += reported.waitedMs * share;
    this.#moves.movesOut += reported.movesOut;
    this.#moves.movesIn += reported.movesIn;
    this.#moves.movedBytes += reported.movedBytes;
    if (entry.end === "running") this.#addMemory(reported, gpus);
  }

  #addMemory({ hostBytes }: SwapReported, gpus: readonly GpuEntry[]): void {
    this.#now.hostBytes += hostBytes;
    for (const { selfReported } of gpus) {
      this.#now.residentBytes += selfReported?.residentBytes ?? 0;
      this.#now.swappedBytes += selfReported?.swappedBytes ?? 0;
      this.#now.unmovableBytes += selfReported?.unmovableBytes ?? 0;
    }
  }

  figures(): SwapFigures {
    return {
      slices: this.#slices,
      gibHours: Math.round((this.#limitByteMs / GIB / HOUR_MS) * 1e6) / 1e6,
      selfReported: this.#hasUsage
        ? { ...this.#moves, waitedSeconds: Math.round(this.#waitedMs) / 1000, ...this.#now }
        : null,
    };
  }
}
