// The metrics about swap and idleness that are a whole slice's, and so have no GPU among their labels.
import type { Registry } from "prom-client";
import { idleSecondsOf, SWAP_STATES, swapStateOf } from "../slices/swap/status.js";
import type { Slice } from "../store/records.js";
import type { SwapTotals, SwapUsage } from "../store/swap-usage.js";
import type { Usage } from "../store/usage-file.js";
import { add, type Family, sliceLabelsOf } from "./metric-families.js";

/** An admitted slice, with what could be read of its usage file. */
export type SliceReading = Readonly<{
  slice: Slice;
  usage: Usage | undefined;
  swap: SwapUsage | undefined;
}>;

const FAMILIES: readonly Family<SliceReading>[] = [
  [
    "idle_seconds",
    "Time since the slice last had GPU work",
    ({ slice, usage, swap }) => idleSecondsOf(slice, usage?.activeNs, swap),
  ],
  ["swap_host_bytes", "Host RAM held for swap", ({ swap }) => swap?.hostBytes],
  ["swap_waited_seconds_total", "Time spent waiting for room", ({ swap }) => swap?.waitedSeconds],
  [
    "swap_failing",
    "1 if its last move failed",
    ({ swap }) => swap && +(swap.problem !== undefined),
  ],
];

const MOVE_FAMILIES: readonly Family<{ totals: SwapTotals | undefined }>[] = [
  ["swap_moves_total", "Moves out of the GPU or into it", ({ totals }) => totals?.moves],
  ["swap_moved_bytes_total", "Memory moved", ({ totals }) => totals?.bytes],
  ["swap_moving_seconds_total", "Time spent in moves", ({ totals }) => totals?.seconds],
];

const STATE_FAMILY: Family<{ value: number | undefined }> = [
  "swap_state",
  "1 for the state that a swapping slice is in",
  ({ value }) => value,
];

export function addSwapMetrics(registry: Registry, readings: readonly SliceReading[]): void {
  const sources = readings.map((each) => ({ ...each, labels: sliceLabelsOf(each.slice) }));
  add(registry, "slice_", FAMILIES, sources);

  const moves = sources.flatMap(({ labels, swap }) =>
    (["out", "in"] as const).map((direction) => ({
      labels: { ...labels, direction },
      totals: swap?.[direction],
    })),
  );
  add(registry, "slice_", MOVE_FAMILIES, moves);

  const states = sources.flatMap(({ labels, slice, swap }) =>
    SWAP_STATES.map((state) => ({
      labels: { ...labels, state },
      value: slice.swap && +(state === swapStateOf(slice, swap)),
    })),
  );
  add(registry, "slice_", [STATE_FAMILY], states);
}
