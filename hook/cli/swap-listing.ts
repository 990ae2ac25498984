// The text about swap that `ps`, `inspect` and `top` print.
import { escapeControls } from "../base/text.js";
import { formatBytes, formatSeconds, GIB } from "../base/units.js";
import type { GpuStatus, SliceStatus } from "../slices/status.js";
import type { SwapStatus } from "../slices/swap/status.js";
import type { SwapTotals } from "../store/swap-usage.js";
import { formatTable } from "./table.js";

const HEADINGS = [
  ...["SWAPPING", "GPU", "STATE", "RESIDENT", "SWAPPED", "UNMOVABLE"],
  ...["HOST RAM", "MOVES OUT/IN", "WAITED"],
];

export function formatIdle(seconds: number): string {
  return formatSeconds(Math.floor(seconds));
}

/** For `ps`: a table after a blank line, and then its notes. Nothing if no slice swaps. */
export function describeSwapping(slices: readonly SliceStatus[]): string[] {
  const rows = slices.flatMap(rowsOf);
  if (rows.length === 0) return [];
  const notes = slices.flatMap(({ name, swap }) =>
    (swap ? swapNotesOf(swap) : []).map((note) => escapeControls(`${name}: ${note}`)),
  );
  return ["", formatTable([HEADINGS, ...rows]), ...notes];
}

/** The last three figures are the whole slice's, so only its first row has them. */
function rowsOf({ name, swap, gpus, isUsageReadable }: SliceStatus): string[][] {
  if (!swap) return [];
  const totals = [
    formatBytes(swap.hostBytes),
    `${swap.out.moves}/${swap.in.moves}`,
    formatSeconds(swap.waitedSeconds),
  ];
  return gpus.map(({ index, swap: own }, position) => {
    const sizes = own ? [own.residentBytes, own.swappedBytes, own.unmovableBytes] : [];
    const figures = [...sizes.map(formatBytes), ...(position === 0 ? totals : [])];
    const isKnown = isUsageReadable && swap.state !== "unknown";
    return [name, String(index), swap.state, ...figures.map((text) => (isKnown ? text : "?"))];
  });
}

export function swapNotesOf({ reason, problem, waitingSeconds }: SwapStatus): string[] {
  const since = waitingSeconds === null ? "" : ` (${formatSeconds(waitingSeconds)} so far)`;
  return [
    ...(reason === null ? [] : [reason + since]),
    ...(problem === null ? [] : [`cannot be moved: ${problem}`]),
  ];
}

/** For `inspect`: the rows about the whole slice. */
export function swapFactsOf({ swap, isUsageReadable }: SliceStatus): string[][] {
  if (!swap) return [];
  const state = [["swap", swap.state], ...swapNotesOf(swap).map((note) => ["", note])];
  if (!isUsageReadable || swap.state === "unknown") return state;
  return [
    ...state,
    ["host RAM held", formatBytes(swap.hostBytes)],
    ["moves out", describeMoves(swap.out)],
    ["moves in", describeMoves(swap.in)],
    ["time waited", formatSeconds(swap.waitedSeconds)],
  ];
}

function describeMoves({ moves, bytes, seconds }: SwapTotals): string {
  return bytes > 0 ? `${moves} (${formatBytes(bytes)} in ${formatSeconds(seconds)})` : `${moves}`;
}

/** For `inspect`: the rows about one GPU. */
export function gpuSwapFactsOf({ swap }: GpuStatus): string[][] {
  if (!swap) return [];
  return [
    [
      "resident",
      `${formatBytes(swap.residentBytes)} (${formatBytes(swap.allowanceBytes)} allowed)`,
    ],
    ["unmovable", formatBytes(swap.unmovableBytes)],
    ["swapped", formatBytes(swap.swappedBytes)],
    ...(swap.wantedBytes > 0 ? [["waiting to allocate", formatBytes(swap.wantedBytes)]] : []),
  ];
}

/** For `top`: one line, with what matters most first, since a narrow terminal cuts it. */
export function summarizeSwap(
  { swap, isUsageReadable }: SliceStatus,
  { swap: own }: GpuStatus,
): string | undefined {
  if (!swap || !own) return undefined;
  if (!isUsageReadable || swap.state === "unknown") return `swap: ${swap.state}`;
  const gib = (bytes: number): string => (bytes / GIB).toFixed(1);
  const sizes = `${gib(own.residentBytes)} GiB resident (${gib(own.unmovableBytes)} unmovable), ${gib(own.swappedBytes)} swapped`;
  const moves = `moves ${swap.out.moves}/${swap.in.moves}, waited ${formatSeconds(swap.waitedSeconds)}`;
  return `${swap.state}: ${sizes}; ${moves}; ${gib(swap.hostBytes)} GiB RAM`;
}
