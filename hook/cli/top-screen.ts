// One picture of `top`, as lines of text.
import widthOf from "fast-string-width";
import type { GpuStatus, SliceStatus } from "../slices/status.js";
import { escapeControls } from "../base/text.js";
import { formatPercent, GIB } from "../base/units.js";
import { type Colour, paint } from "./colour.js";
import { padToWidth } from "./table.js";
import type { GpuOverview, Overview } from "../slices/overview.js";

export type Picture = Overview & Readonly<{ slices: readonly SliceStatus[] }>;
export type Canvas = Readonly<{ columns: number; isUnicode: boolean }>;

/** `whole` is the bar's full length: the limit, or the card where there is none. */
type Meter = Readonly<{ used: number | null; whole: number; text: string }>;

type Row = Readonly<{
  label: string;
  colour?: Colour;
  memory: Meter;
  compute?: Meter;
  note?: string;
}>;

const NEARLY_FULL = 0.9;
const [MEMORY_TEXT, COMPUTE_TEXT, NOTE, GAPS] = [15, 10, 12, 8];
const LABEL = { least: 12, most: 32 };
const BAR = { least: 4, most: 30 };

export function drawPicture(picture: Picture, canvas: Canvas): string[] {
  const spare = canvas.columns - MEMORY_TEXT - COMPUTE_TEXT - NOTE - GAPS;
  const label = within(LABEL, Math.floor(spare * 0.55));
  const bar = within(BAR, Math.floor((spare - label) / 2));
  const line = (cells: readonly Cell[]): string => join(cells, canvas);

  const meter = (one: Meter, width: number): Cell[] => [
    ...drawBar(one, bar, canvas),
    [` ${one.text.padStart(width)}`],
    ["  "],
  ];
  const drawRow = ({ label: name, colour, memory, compute, note = "" }: Row): string =>
    line([
      [`${padToWidth(shorten(name, label), label)}  `, colour],
      ...meter(memory, MEMORY_TEXT),
      ...(compute ? meter(compute, COMPUTE_TEXT) : []),
      [note, colour === "bold" ? undefined : "yellow"],
    ]);
  const headings = `${"".padEnd(label + 2)}${"MEMORY".padEnd(bar + MEMORY_TEXT + 3)}COMPUTE`;
  return [
    line([[headings, "dim"]]),
    ...picture.gpus.flatMap((gpu, place) => [
      ...(place > 0 ? [""] : []),
      ...rowsOf(gpu, picture.slices).map(drawRow),
    ]),
    ...picture.failures.map((failure) => line([[escapeControls(failure), "red"]])),
  ];
}

function rowsOf(gpu: GpuOverview, slices: readonly SliceStatus[]): Row[] {
  const { usedBytes, usableBytes, utilizationPercent, outside, outsideBytes } = gpu;
  const label = `GPU ${gpu.index} ${gpu.name.replace(/^NVIDIA /, "")}`;
  if (gpu.isMig) return [{ label, colour: "bold", memory: { used: null, whole: 0, text: "MIG" } }];
  const card: Row = {
    label,
    colour: "bold",
    memory: memoryMeter(usedBytes, usableBytes, usableBytes),
    compute: computeMeter(utilizationPercent, null),
    note: `${Math.floor(gpu.freeBytes / GIB)} GiB free`,
  };
  const tenants = slices.flatMap((slice) =>
    slice.gpus.filter(({ uuid }) => uuid === gpu.uuid).map((use) => rowOf(slice, use, gpu)),
  );
  const rest: Row = {
    label: "  (no slice)",
    colour: "dim",
    memory: memoryMeter(outsideBytes, null, usableBytes),
    note: outside.map(({ pid, name }) => `${name ?? "?"}:${pid}`).join(" "),
  };
  return [card, ...tenants, ...(outside.length > 0 ? [rest] : [])];
}

function rowOf(slice: SliceStatus, use: GpuStatus, { usableBytes }: GpuOverview): Row {
  const measured = (value: number): number | null => (slice.isUsageReadable ? value : null);
  const refused = use.refusals > 0 ? `${use.refusals} refused` : "";
  return {
    label: `  ${slice.name}`,
    memory: memoryMeter(measured(use.usedBytes), use.limitBytes, usableBytes),
    compute: computeMeter(measured(use.utilizationPercent), use.computePercent),
    note: slice.fault === null ? refused : "fault",
  };
}

function memoryMeter(used: number | null, limit: number | null, cardBytes: number): Meter {
  const gib = (bytes: number): string => (bytes / GIB).toFixed(bytes < 100 * GIB ? 1 : 0);
  const text = `${used === null ? "?" : gib(used)}${limit === null ? "" : ` / ${gib(limit)}`} GiB`;
  return { used, whole: limit ?? cardBytes, text };
}

function computeMeter(used: number | null, cap: number | null): Meter {
  const shown = used === null ? "?" : String(Math.round(used));
  const text = cap === null ? `${shown}%` : `${shown} / ${formatPercent(Math.round(cap))}`;
  return { used, whole: cap ?? 100, text };
}

type Cell = readonly [text: string, colour?: Colour | undefined];

function drawBar(meter: Meter, width: number, { isUnicode }: Canvas): Cell[] {
  if (meter.used === null) return [[" ".repeat(width)]];
  const share = Math.min(1, meter.used / meter.whole);
  const filled = Math.max(share >= 0.005 ? 1 : 0, Math.round(share * width));
  const [full, empty] = isUnicode ? ["█", "░"] : ["#", "."];
  return [
    [full.repeat(filled), share >= NEARLY_FULL ? "yellow" : "green"],
    [empty.repeat(width - filled), "dim"],
  ];
}

/** Cuts at the canvas's edge before it colours, so that no escape sequence is cut. */
function join(cells: readonly Cell[], { columns }: Canvas): string {
  let left = columns;
  const parts = cells.map(([text, colour]) => {
    const shown = shorten(text, left);
    left -= widthOf(shown);
    return colour ? paint(colour, shown) : shown;
  });
  return parts.join("").trimEnd();
}

function within({ least, most }: typeof BAR, value: number): number {
  return Math.min(most, Math.max(least, value));
}

/** Makes text inert, and marks a cut, so that the start of a number is not taken for all of it. */
function shorten(text: string, width: number): string {
  const safe = escapeControls(text);
  if (widthOf(safe) <= width) return safe;
  if (width < 1 || safe.trim() === "") return " ".repeat(width);
  const kept = Array.from(safe).slice(0, width);
  while (widthOf(kept.join("")) >= width) kept.pop();
  return `${kept.join("")}~`;
}
