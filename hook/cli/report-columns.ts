// What `gpuslice report` shows of each kind of row: in the table, in CSV and in JSON.
import { formatBytes, formatSeconds } from "../base/units.js";
import type { End } from "../policy/history/entry.js";
import type { Figures, GpuRow, SliceRow, UserRow } from "../policy/history/report.js";

export type Cell = string | number | null | undefined;
export type Columns<Row> = Readonly<Record<string, (row: Row) => Cell>>;

/** A self-reported figure has `*` in the table, a prefix in CSV and an object of its own in JSON. */
export type Layout<Row> = Readonly<{
  table: Columns<Row>;
  /** The first columns in CSV: text that others chose. The rest are numbers, times and our own words. */
  csvText: Columns<Row>;
  csv: Columns<Row>;
  json: (row: Row) => object;
}>;

const TABLE_FIGURES: Columns<Figures> = {
  "GIB-HOURS": (row) => row.reservedGibHours.toFixed(2),
  "PEAK/LIMIT*": ({ selfReported: own }) => own && `${Math.round(own.peakPercent)}%`,
  "GPU-HOURS*": (row) => row.selfReported?.gpuHours.toFixed(2),
  "REFUSED ALLOCS*": (row) => row.selfReported?.refusedAllocations,
  WAITED: (row) => formatSeconds(row.waitedSeconds),
};

const TABLE_SUMS: Columns<Figures> = {
  SLICES: (row) => row.slices,
  ...TABLE_FIGURES,
  "REFUSED STARTS": (row) => row.refusedRequests,
  "UNOBSERVED ENDS": (row) => row.unobservedEnds,
};

const CSV_FIGURES: Columns<Figures> = {
  reserved_gib_hours: (row) => row.reservedGibHours,
  waited_seconds: (row) => row.waitedSeconds,
  self_reported_peak_percent: (row) => row.selfReported?.peakPercent,
  self_reported_gpu_hours: (row) => row.selfReported?.gpuHours,
  self_reported_refused_allocations: (row) => row.selfReported?.refusedAllocations,
};

const CSV_SUMS: Columns<Figures> = {
  slices: (row) => row.slices,
  unobserved_ends: (row) => row.unobservedEnds,
  refused_requests: (row) => row.refusedRequests,
  ...CSV_FIGURES,
};

/** A slice that has ended holds nothing, which is not worth a figure. */
const sizeIfAny = (bytes: number | undefined): Cell => (bytes ? formatBytes(bytes) : null);

/** These follow the others, in every layout, where a slice swaps. */
export const SWAP_COLUMNS: Readonly<Record<"table" | "csv", Columns<Figures>>> = {
  table: {
    "SWAP GIB-HOURS": ({ swap }) => swap?.gibHours.toFixed(2),
    "MOVES OUT/IN*": ({ swap }) =>
      swap?.selfReported && `${swap.selfReported.movesOut}/${swap.selfReported.movesIn}`,
    "SWAP WAIT*": ({ swap }) =>
      swap?.selfReported && formatSeconds(swap.selfReported.waitedSeconds),
    "RESIDENT*": ({ swap }) => sizeIfAny(swap?.selfReported?.residentBytes),
    "SWAPPED*": ({ swap }) => sizeIfAny(swap?.selfReported?.swappedBytes),
    "UNMOVABLE*": ({ swap }) => sizeIfAny(swap?.selfReported?.unmovableBytes),
    "HOST RAM*": ({ swap }) => sizeIfAny(swap?.selfReported?.hostBytes),
  },
  csv: {
    swap_slices: ({ swap }) => swap?.slices ?? 0,
    swap_gib_hours: ({ swap }) => swap?.gibHours ?? 0,
    self_reported_moves_out: ({ swap }) => swap?.selfReported?.movesOut,
    self_reported_moves_in: ({ swap }) => swap?.selfReported?.movesIn,
    self_reported_moved_bytes: ({ swap }) => swap?.selfReported?.movedBytes,
    self_reported_swap_waited_seconds: ({ swap }) => swap?.selfReported?.waitedSeconds,
    self_reported_resident_bytes: ({ swap }) => swap?.selfReported?.residentBytes,
    self_reported_swapped_bytes: ({ swap }) => swap?.selfReported?.swappedBytes,
    self_reported_unmovable_bytes: ({ swap }) => swap?.selfReported?.unmovableBytes,
    self_reported_host_bytes: ({ swap }) => swap?.selfReported?.hostBytes,
  },
};

export const BY_USER: Layout<UserRow> = {
  table: { USER: (row) => row.user ?? "(none)", ...TABLE_SUMS },
  csvText: { user: (row) => row.user },
  csv: CSV_SUMS,
  json: (row) => row,
};

export const BY_GPU: Layout<GpuRow> = {
  table: { GPU: (row) => row.gpu ?? "(none)", ...TABLE_SUMS, UUID: (row) => row.uuid },
  csvText: { gpu: (row) => row.gpu, uuid: (row) => row.uuid },
  csv: CSV_SUMS,
  json: (row) => row,
};

const END_NOTES: Readonly<Partial<Record<End, string>>> = {
  unobserved: " or later",
  reboot: " or later (reboot)",
};

function describeEnd({ entry: { end, endMs } }: SliceRow): string {
  if (end === "running" || end === "waiting" || end === "refused") return end;
  return localTime(endMs) + (END_NOTES[end] ?? "");
}

export const BY_SLICE: Layout<SliceRow> = {
  table: {
    NAME: ({ entry }) => entry.name,
    USER: ({ entry }) => entry.user,
    GPU: ({ entry }) => entry.gpus.map(({ index }) => index).join(",") || null,
    LIMIT: (row) => (row.limitBytes > 0 ? formatBytes(row.limitBytes) : null),
    "PEAK*": (row) => row.selfReported && formatBytes(row.peakBytes),
    ...TABLE_FIGURES,
    CREATED: ({ entry }) => localTime(entry.createdMs),
    ENDED: describeEnd,
  },
  csvText: {
    name: ({ entry }) => entry.name,
    user: ({ entry }) => entry.user,
    engine: ({ entry }) => entry.engine,
    id: ({ entry }) => entry.id,
  },
  csv: {
    gpus: ({ entry }) => entry.gpus.map(({ index }) => index).join(" "),
    created_at: ({ entry }) => isoTime(entry.createdMs),
    ended_at: endedAt,
    end: ({ entry }) => entry.end,
    limit_bytes: (row) => row.limitBytes,
    ...CSV_FIGURES,
    self_reported_peak_bytes: (row) => row.selfReported && row.peakBytes,
  },
  json: (row) => {
    const { entry, selfReported: own } = row;
    return {
      name: entry.name,
      user: entry.user ?? null,
      engine: entry.engine,
      id: entry.id,
      gpus: entry.gpus.map(({ index }) => index),
      createdAt: isoTime(entry.createdMs),
      endedAt: endedAt(row),
      end: entry.end,
      limitBytes: row.limitBytes,
      reservedGibHours: row.reservedGibHours,
      waitedSeconds: row.waitedSeconds,
      selfReported: own && {
        peakBytes: row.peakBytes,
        peakPercent: own.peakPercent,
        gpuHours: own.gpuHours,
        refusedAllocations: own.refusedAllocations,
      },
      swap: row.swap,
    };
  },
};

function endedAt({ entry: { end, endMs } }: SliceRow): string | null {
  return end === "running" || end === "waiting" ? null : isoTime(endMs);
}

const DAY_MS = 86_400_000;
const isoDays = new Map<number, string>();

/** The same as toISOString(), which would take a fifth of the time of a long report. */
export function isoTime(ms: number): string {
  const day = Math.floor(ms / DAY_MS);
  let date = isoDays.get(day);
  if (date === undefined) isoDays.set(day, (date = new Date(ms).toISOString().slice(0, -13)));
  const rest = Math.floor(ms - day * DAY_MS);
  const part = (unitMs: number): string => two(Math.floor(rest / unitMs) % 60);
  return `${date}${part(3_600_000)}:${part(60_000)}:${part(1000)}.${String(rest % 1000).padStart(3, "0")}Z`;
}

function two(part: number): string {
  return part < 10 ? `0${part}` : String(part);
}

/** To the minute, in the host's time zone. */
export function localTime(ms: number): string {
  const time = new Date(ms);
  const day = `${time.getFullYear()}-${two(time.getMonth() + 1)}-${two(time.getDate())}`;
  return `${day} ${two(time.getHours())}:${two(time.getMinutes())}`;
}
