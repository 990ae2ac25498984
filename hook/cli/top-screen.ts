// Lays out one screen of `top` as lines of text: a row for each GPU, then one for each of its
// slices.
import widthOf from "fast-string-width";
import { escapeControls } from "../base/text.js";
import { formatPercent, formatSeconds, GIB } from "../base/units.js";
import type { GpuOverview, Overview } from "../slices/overview.js";
import type { GpuStatus, SliceStatus } from "../slices/status.js";
import { type Colour, paint } from "./colour.js";
import { formatIdle, summarizeSwap, swapNotesOf } from "./swap-listing.js";
import { padToWidth } from "./table.js";

export type Snapshot = Overview & Readonly<{ slices: readonly SliceStatus[] }>;
export type Terminal = Readonly<{ columns: number; isUnicode: boolean }>;

/**
 * `whole` is the bar's full length: the limit, or the whole GPU if there is no limit. `swapped` is
 * the part of `used` that is in host RAM.
 */
type Meter = Readonly<{ used: number | null; swapped?: number; whole: number; text: string }>;

type Row = Readonly<{
  label: string;
  colour?: Colour;
  memory: Meter;
  compute?: Meter;
  note?: string;
  /** Lines of their own, below the row. */
  details?: readonly Cell[];
}>;

const NEARLY_FULL = 0.9;
/** A shorter rest is not worth a note, and would flicker. */
const IDLE_SECONDS = 5;
// Widths, in columns.
const [MEMORY_TEXT, COMPUTE_TEXT, NOTE, GAPS] = [15, 10, 12, 8];
const DEFAULT_COLUMNS = 100;
/** Names get this much at least, and more if they need it and the bars can shrink. */
const LABEL = { min: 12, max: 32 };
const BAR = { min: 4, max: 30 };

/** The width at which no name or detail is cut, for output that goes to no terminal. */
export function columnsToFit(snapshot: Snapshot): number {
  const details = snapshot.gpus
    .flatMap((gpu) => rowsOf(gpu, snapshot.slices))
    .flatMap((row) => row.details ?? []);
  return Math.max(
    DEFAULT_COLUMNS,
    fixedColumns(snapshot) + longestLabel(snapshot) + 2 * BAR.min,
    ...details.map(([text]) => widthOf(escapeControls(text))),
  );
}

/** Room for two notes is taken from the bars only while a slice has two. */
function fixedColumns({ slices }: Snapshot): number {
  const hasTwo = slices.some((slice) => slice.gpus.some((use) => notesOf(slice, use).length > 1));
  return MEMORY_TEXT + COMPUTE_TEXT + GAPS + (hasTwo ? 2 * NOTE + 4 : NOTE);
}

function longestLabel({ gpus, slices }: Snapshot): number {
  const rows = gpus.flatMap((gpu) => rowsOf(gpu, slices));
  return Math.max(0, ...rows.map(({ label }) => widthOf(escapeControls(label))));
}

export function drawScreen(snapshot: Snapshot, terminal: Terminal): string[] {
  const spare = terminal.columns - fixedColumns(snapshot);
  const needed = Math.min(longestLabel(snapshot), spare - 2 * BAR.min);
  const label = Math.max(needed, clamp(LABEL, Math.floor(spare * 0.55)));
  const bar = clamp(BAR, Math.floor((spare - label) / 2));
  const line = (cells: readonly Cell[]): string => joinCells(cells, terminal);

  const meter = (one: Meter, width: number): Cell[] => [
    ...drawBar(one, bar, terminal),
    [` ${one.text.padStart(width)}`],
    ["  "],
  ];
  const drawRow = ({ label: name, colour, memory, compute, note = "" }: Row): string =>
    line([
      [`${padToWidth(truncate(name, label), label)}  `, colour],
      ...meter(memory, MEMORY_TEXT),
      ...(compute ? meter(compute, COMPUTE_TEXT) : []),
      [note, colour === "bold" ? undefined : "yellow"],
    ]);
  const headings = `${"".padEnd(label + 2)}${"MEMORY".padEnd(bar + MEMORY_TEXT + 3)}COMPUTE`;
  return [
    line([[headings, "dim"]]),
    ...snapshot.gpus.flatMap((gpu, index) => [
      ...(index > 0 ? [""] : []),
      ...rowsOf(gpu, snapshot.slices).flatMap((row) => [
        drawRow(row),
        ...(row.details ?? []).map((detail) => line([detail])),
      ]),
    ]),
    ...describeQueue(snapshot.slices).map((text) => line([[text, "dim"]])),
    ...snapshot.failures.map((failure) => line([[escapeControls(failure), "red"]])),
  ];
}

function describeQueue(slices: readonly SliceStatus[]): string[] {
  const waiting = slices
    .filter(({ queue }) => queue?.place)
    .sort((a, b) => (a.queue?.place ?? 0) - (b.queue?.place ?? 0));
  return waiting.length > 0
    ? ["", `${waiting.length} waiting: ${waiting.map(({ name }) => name).join(", ")}`]
    : [];
}

function rowsOf(gpu: GpuOverview, slices: readonly SliceStatus[]): Row[] {
  const { usedBytes, usableBytes, utilizationPercent, outside, outsideBytes } = gpu;
  const label = `GPU ${gpu.index} ${gpu.name.replace(/^NVIDIA /, "")}`;
  if (gpu.isMig) return [{ label, colour: "bold", memory: { used: null, whole: 0, text: "MIG" } }];
  const gpuRow: Row = {
    label,
    colour: "bold",
    memory: memoryMeter(usedBytes, usableBytes, usableBytes),
    compute: computeMeter(utilizationPercent, null),
    note: `${Math.floor(gpu.availableBytes / GIB)} GiB free`,
  };
  const sliceRows = slices.flatMap((slice) =>
    slice.gpus.filter(({ uuid }) => uuid === gpu.uuid).map((use) => rowOf(slice, use, gpu)),
  );
  const outsideRow: Row = {
    label: "  (no slice)",
    colour: "dim",
    memory: memoryMeter(outsideBytes, null, usableBytes),
    note: outside.map(({ pid, name }) => `${name ?? "?"}:${pid}`).join(" "),
  };
  return [gpuRow, ...sliceRows, ...(outside.length > 0 ? [outsideRow] : [])];
}

function rowOf(slice: SliceStatus, use: GpuStatus, { usableBytes }: GpuOverview): Row {
  const measured = (value: number): number | null => (slice.isUsageReadable ? value : null);
  const facts = [slice.user, slice.priority !== "normal" && slice.priority].filter(Boolean);
  return {
    label: `  ${slice.name}${facts.length > 0 ? ` (${facts.join(", ")})` : ""}`,
    memory: {
      ...memoryMeter(measured(use.usedBytes), use.limitBytes, usableBytes),
      swapped: use.swap?.swappedBytes ?? 0,
    },
    compute: computeMeter(measured(use.utilizationPercent), use.computePercent),
    note: notesOf(slice, use).join(", "),
    details: detailsOf(slice, use),
  };
}

function notesOf({ fault, idleSeconds }: SliceStatus, use: GpuStatus): string[] {
  const refused = use.refusals > 0 ? `${use.refusals} refused` : "";
  const yielded =
    use.yieldedSeconds >= 1 ? `yielded ${formatSeconds(Math.round(use.yieldedSeconds))}` : "";
  const idle =
    idleSeconds !== null && idleSeconds >= IDLE_SECONDS ? `idle ${formatIdle(idleSeconds)}` : "";
  return [fault === null ? refused || yielded : "fault", idle].filter(Boolean);
}

function detailsOf(slice: SliceStatus, use: GpuStatus): Cell[] {
  const summary = summarizeSwap(slice, use);
  if (!slice.swap || summary === undefined) return [];
  const notes = swapNotesOf(slice.swap).map((note): Cell => [`    ${note}`, "yellow"]);
  return [[`    ${summary}`, "dim"], ...notes];
}

function memoryMeter(used: number | null, limit: number | null, gpuBytes: number): Meter {
  const gib = (bytes: number): string => (bytes / GIB).toFixed(bytes < 100 * GIB ? 1 : 0);
  const text = `${used === null ? "?" : gib(used)}${limit === null ? "" : ` / ${gib(limit)}`} GiB`;
  return { used, whole: limit ?? gpuBytes, text };
}

function computeMeter(used: number | null, cap: number | null): Meter {
  const shown = used === null ? "?" : String(Math.round(used));
  const text = cap === null ? `${shown}%` : `${shown} / ${formatPercent(Math.round(cap))}`;
  return { used, whole: cap ?? 100, text };
}

type Cell = readonly [text: string, colour?: Colour | undefined];

function drawBar(meter: Meter, width: number, { isUnicode }: Terminal): Cell[] {
  if (meter.used === null) return [[" ".repeat(width)]];
  const share = Math.min(1, meter.used / meter.whole);
  const filled = Math.max(share >= 0.005 ? 1 : 0, Math.round(share * width));
  const swapped = Math.min(filled, Math.round(((meter.swapped ?? 0) / meter.whole) * width));
  const [full, away, empty] = isUnicode ? ["█", "▒", "░"] : ["#", "-", "."];
  return [
    [full.repeat(filled - swapped), share >= NEARLY_FULL ? "yellow" : "green"],
    [away.repeat(swapped), "cyan"],
    [empty.repeat(width - filled), "dim"],
  ];
}

/** Truncates to the terminal's width before colouring, so that no escape sequence is cut. */
function joinCells(cells: readonly Cell[], { columns }: Terminal): string {
  let left = columns;
  const parts = cells.map(([text, colour]) => {
    const shown = truncate(text, left);
    left -= widthOf(shown);
    return colour ? paint(colour, shown) : shown;
  });
  return parts.join("").trimEnd();
}

function clamp({ min, max }: typeof BAR, value: number): number {
  return Math.min(max, Math.max(min, value));
}

/** Escapes controls and truncates. A ~ marks the cut, so that a cut number is not misread. */
function truncate(text: string, width: number): string {
  const safe = escapeControls(text);
  if (widthOf(safe) <= width) return safe;
  if (width < 1 || safe.trim() === "") return " ".repeat(width);
  const kept = Array.from(safe).slice(0, width);
  while (widthOf(kept.join("")) >= width) kept.pop();
  return `${kept.join("")}~`;
}
