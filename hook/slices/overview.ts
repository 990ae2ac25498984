// Each GPU with what is reserved and used on it, for `gpus`, `top` and the metrics. Needs no root.
import type { DriverReport, GpuReading } from "../gpu/report.js";
import { namesOf } from "../linux/processes.js";
import { roomOn } from "../policy/admission.js";
import type { Config } from "../policy/config.js";
import { reservableBytes } from "../policy/placement.js";
import { grantOn } from "../policy/types.js";
import type { Slice } from "../store/records.js";
import { readSwapUsage } from "../store/swap-usage.js";
import { candidateOf, holdersOf, limitOn, openReadings } from "./candidates.js";
import { sliceOf } from "./membership.js";
import { withUnmovable } from "./unmovable.js";

export type OutsideProcess = Readonly<{ pid: number; name: string | null; usedBytes: number }>;

/** Sums over the swapping slices on a GPU. Their limits are no part of what is reserved. */
export type GpuSwapOverview = Readonly<
  Record<"sliceCount" | "limitBytes" | "residentBytes" | "swappedBytes" | "unmovableBytes", number>
>;

export type GpuOverview = Readonly<{
  index: number;
  uuid: string;
  name: string;
  /** Such a GPU has no slices, and its figures here are 0. */
  isMig: boolean;
  sliceCount: number;
  /** What slices may reserve (overcommit included), what they have reserved, and the rest. */
  capacityBytes: number;
  reservedBytes: number;
  freeBytes: number;
  /** What can really be reserved: `freeBytes` less use outside any limit, and what swapping slices need. */
  availableBytes: number;
  capacityPercent: number;
  reservedPercent: number;
  freePercent: number;
  /** The card itself, as the driver has it. */
  usableBytes: number;
  usedBytes: number;
  utilizationPercent: number | null;
  /** The processes that are in no slice, and their sum. */
  outside: readonly OutsideProcess[];
  outsideBytes: number;
  /** Null if no slice on it swaps. */
  swap: GpuSwapOverview | null;
}>;

export type Overview = Readonly<{
  gpus: readonly GpuOverview[];
  /** Why a GPU is missing from `gpus`. */
  failures: readonly string[];
}>;

export function overviewOf(
  config: Config,
  report: DriverReport,
  slices: readonly Slice[],
): Overview {
  const open = openReadings(config, report);
  const gpus = report.readings.map((reading) =>
    gpuOverviewOf(reading, open.includes(reading), config, slices),
  );
  return { gpus, failures: report.failures };
}

function gpuOverviewOf(
  reading: GpuReading,
  isOpen: boolean,
  config: Config,
  slices: readonly Slice[],
): GpuOverview {
  const { index, uuid, name, isMig, usableBytes } = reading.gpu;
  const nothing = { memoryBytes: 0, computePercent: 0 };
  const { offered, reserved, free } = isMig
    ? { offered: nothing, reserved: nothing, free: nothing }
    : roomOn(reading.gpu, slices, config);
  const holders = holdersOf(reading, (pid) =>
    slices.length > 0 ? sliceOf(pid, slices) : undefined,
  );
  const outside = holders
    .filter(({ slice }) => !slice)
    .map(({ pid, usedBytes }) => ({ pid, name: namesOf(pid)?.name ?? null, usedBytes }))
    .sort((a, b) => b.usedBytes - a.usedBytes);
  return {
    ...{ index, uuid, name, isMig },
    sliceCount: slicesOn(reading, slices).length,
    capacityBytes: offered.memoryBytes,
    reservedBytes: reserved.memoryBytes,
    freeBytes: free.memoryBytes,
    availableBytes: isOpen
      ? reservableBytes(
          withUnmovable(config.stateDir, candidateOf(reading, holders), slices),
          slices,
          config,
        )
      : 0,
    capacityPercent: offered.computePercent,
    reservedPercent: reserved.computePercent,
    freePercent: free.computePercent,
    usableBytes,
    usedBytes: isMig ? 0 : reading.usedBytes,
    utilizationPercent: reading.utilizationPercent,
    outside,
    outsideBytes: outside.reduce((total, { usedBytes }) => total + usedBytes, 0),
    swap: swapOverviewOf(reading, config, slices),
  };
}

function swapOverviewOf(
  reading: GpuReading,
  { stateDir }: Config,
  slices: readonly Slice[],
): GpuSwapOverview | null {
  const swapping = slicesOn(reading, slices).filter(({ swap }) => swap);
  if (swapping.length === 0) return null;
  const uses = swapping.map((slice) => {
    const position = slice.gpus.findIndex(({ uuid }) => uuid === reading.gpu.uuid);
    return {
      limitBytes: limitOn(reading, slice),
      ...readSwapUsage(stateDir, slice)?.gpus[position],
    };
  });
  const sum = (key: Exclude<keyof GpuSwapOverview, "sliceCount">): number =>
    uses.reduce((total, use) => total + (use[key] ?? 0), 0);
  return {
    sliceCount: swapping.length,
    limitBytes: sum("limitBytes"),
    residentBytes: sum("residentBytes"),
    swappedBytes: sum("swappedBytes"),
    unmovableBytes: sum("unmovableBytes"),
  };
}

function slicesOn({ gpu }: GpuReading, slices: readonly Slice[]): Slice[] {
  return slices.filter((slice) => grantOn(slice, gpu));
}
