// Each GPU with what is reserved and used on it, for placement, `gpus`, `top` and the metrics.
// Needs no root.
import { readDriver } from "../gpu/inventory.js";
import { type DriverReport, type GpuReading, takesNewProcess } from "../gpu/report.js";
import { cgroupOf, namesOf } from "../linux/processes.js";
import { roomOn } from "../policy/admission.js";
import type { Config } from "../policy/config.js";
import { reservableBytes } from "../policy/placement.js";
import { type Candidate, grantOn, type Inventory } from "../policy/types.js";
import { listSlices } from "../store/listing.js";
import type { Slice } from "../store/records.js";
import { readSwapUsage } from "../store/swap-usage.js";
import { sliceOf } from "./membership.js";
import { withUnmovable } from "./unmovable.js";
import { heldWhole } from "./whole-gpus.js";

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

/** The driver's count for each process on a GPU, with the process's slice if it has one. */
type Holder = Readonly<{ pid: number; usedBytes: number; slice: Slice | undefined }>;

type CandidateOptions = Readonly<{
  withDistances?: boolean;
  listed?: readonly Slice[] | undefined;
}>;

/**
 * The inventory and the GPUs on which a new slice could be placed, from one NVML session. It waits
 * for the driver, so call it before taking the state lock. Unless the caller has `listed` the
 * slices already, that is done during the wait.
 */
export function readCandidates(
  config: Config,
  { withDistances = false, listed }: CandidateOptions,
): Readonly<{ inventory: Inventory; candidates: Candidate[] }> {
  let slices: readonly Slice[] = [];
  const report = readDriver(config.nvmlLibrary, withDistances ? "topology" : "usage", () => {
    slices = listed ?? listSlices(config.stateDir);
  });
  return { inventory: report.inventory, candidates: candidatesOf(config, report, slices) };
}

/** The same from a report that the caller has, as the agent does. */
export function candidatesOf(
  config: Config,
  report: DriverReport,
  slices: readonly Slice[],
): Candidate[] {
  // Finding each process's slice is the slow part of placement. Most are right in a container's
  // cgroup, which is much quicker to read than their mounts.
  const byCgroup = new Map<string | undefined, Slice | undefined>();
  for (const slice of slices) {
    if (slice.cgroup) byCgroup.set(slice.cgroup, byCgroup.has(slice.cgroup) ? undefined : slice);
  }
  const find = (pid: number): Slice | undefined =>
    byCgroup.get(cgroupOf(pid)) ?? sliceOf(pid, slices);
  return openReadings(config, report).map((reading) => {
    // Where no slice has a limit, all use is outside any limit.
    const hasLimits = slices.some((slice) => limitOn(reading, slice) !== null);
    const holders = holdersOf(reading, hasLimits ? find : () => undefined);
    return withUnmovable(config.stateDir, candidateOf(reading, holders), slices);
  });
}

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

/** The GPUs that can take a new slice at all. */
function openReadings(config: Config, { readings }: DriverReport): GpuReading[] {
  const isHeld = heldWhole(config);
  return readings.filter((each) => !each.gpu.isMig && takesNewProcess(each) && !isHeld(each.gpu));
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

function candidateOf(reading: GpuReading, holders: readonly Holder[]): Candidate {
  const bytesBySlice = new Map<Slice | undefined, number>();
  for (const { slice, usedBytes } of holders) {
    bytesBySlice.set(slice, (bytesBySlice.get(slice) ?? 0) + usedBytes);
  }
  // A slice can hold more than its limit, after the limit was lowered or by bypassing the limiter.
  let unreservedBytes = 0;
  for (const [slice, bytes] of bytesBySlice) {
    unreservedBytes += Math.max(0, bytes - (limitOn(reading, slice) ?? 0));
  }
  const { gpu, utilizationPercent, distances } = reading;
  return {
    ...gpu,
    unreservedBytes,
    utilizationPercent: utilizationPercent ?? 0,
    ...(distances && { distances }),
  };
}

function holdersOf(
  { memoryByPid }: GpuReading,
  find: (pid: number) => Slice | undefined,
): Holder[] {
  return [...memoryByPid].map(([pid, usedBytes]) => ({
    pid,
    usedBytes,
    slice: find(pid),
  }));
}

function slicesOn({ gpu }: GpuReading, slices: readonly Slice[]): Slice[] {
  return slices.filter((slice) => grantOn(slice, gpu));
}

function limitOn({ gpu }: GpuReading, slice: Slice | undefined): number | null {
  return (slice && grantOn(slice, gpu))?.memoryBytes ?? null;
}
