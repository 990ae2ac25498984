// The GPUs on which a new slice could be placed, each with the memory that is used outside any limit.
// Needs no root.
import { startQuery } from "../gpu/inventory.js";
import { type DriverReport, type GpuReading, takesNewProcess } from "../gpu/report.js";
import { cgroupOf } from "../linux/processes.js";
import type { Config } from "../policy/config.js";
import { type Candidate, grantOn, type Inventory } from "../policy/types.js";
import { listSlices } from "../store/listing.js";
import type { Slice } from "../store/records.js";
import { sliceOf } from "./membership.js";
import { withUnmovable } from "./unmovable.js";
import { heldWhole } from "./whole-gpus.js";

/** The driver's count for each process on a GPU, with the process's slice if it has one. */
type Holder = Readonly<{ pid: number; usedBytes: number; slice: Slice | undefined }>;

type CandidateOptions = Readonly<{
  withDistances?: boolean;
  listed?: readonly Slice[] | undefined;
}>;

type CandidateFacts = Readonly<{ inventory: Inventory; candidates: Candidate[] }>;

/**
 * The inventory and the GPUs on which a new slice could be placed, from one NVML session. It waits
 * for the driver, so call it before taking the state lock.
 */
export function readCandidates(config: Config, options: CandidateOptions): CandidateFacts {
  return startReadingCandidates(config, options)();
}

/** Unless the caller has `listed` the slices already, that is done while NVML starts. */
export function startReadingCandidates(
  config: Config,
  { withDistances = false, listed }: CandidateOptions,
): () => CandidateFacts {
  const readReport = startQuery(config.nvmlLibrary, withDistances ? "topology" : "usage");
  const slices = listed ?? listSlices(config.stateDir);
  return () => {
    const report = readReport();
    return { inventory: report.inventory, candidates: candidatesOf(config, report, slices) };
  };
}

/** The candidates from a report that the caller has, as the agent does. */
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

/** The GPUs that can take a new slice at all. */
export function openReadings(config: Config, { readings }: DriverReport): GpuReading[] {
  const isHeld = heldWhole(config);
  return readings.filter((each) => !each.gpu.isMig && takesNewProcess(each) && !isHeld(each.gpu));
}

export function candidateOf(reading: GpuReading, holders: readonly Holder[]): Candidate {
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

export function holdersOf(
  { memoryByPid }: GpuReading,
  find: (pid: number) => Slice | undefined,
): Holder[] {
  return [...memoryByPid].map(([pid, usedBytes]) => ({
    pid,
    usedBytes,
    slice: find(pid),
  }));
}

export function limitOn({ gpu }: GpuReading, slice: Slice | undefined): number | null {
  return (slice && grantOn(slice, gpu))?.memoryBytes ?? null;
}
