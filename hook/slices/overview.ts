// Each GPU with what is reserved and used on it, for `gpus`, `top` and the metrics. Needs no root.
import { problemOf } from "../base/errors.js";
import type { GpuMonitor } from "../gpu/monitor.js";
import { namesOf } from "../linux/processes.js";
import { roomOn } from "../policy/admission.js";
import type { Config } from "../policy/config.js";
import type { HostGpu } from "../policy/types.js";
import type { Slice } from "../store/records.js";
import { sliceOf } from "./membership.js";

export type OutsideProcess = Readonly<{ pid: number; name: string | null; usedBytes: number }>;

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
}>;

export type Overview = Readonly<{
  gpus: readonly GpuOverview[];
  /** Why a GPU is missing from `gpus`. */
  failures: readonly string[];
}>;

export function readOverview(
  config: Config,
  monitor: GpuMonitor,
  slices: readonly Slice[],
): Overview {
  const failures = [...monitor.inventory.failures];
  const gpus = monitor.inventory.gpus.flatMap((gpu) => {
    try {
      return overviewOf(gpu, config, monitor, slices);
    } catch (error) {
      failures.push(`GPU ${gpu.index}: ${problemOf(error)}`);
      return [];
    }
  });
  return { gpus, failures };
}

function overviewOf(
  gpu: HostGpu,
  config: Config,
  monitor: GpuMonitor,
  slices: readonly Slice[],
): GpuOverview {
  const { index, uuid, name, isMig, usableBytes } = gpu;
  const nothing = { memoryBytes: 0, computePercent: 0 };
  const { offered, reserved, free } = isMig
    ? { offered: nothing, reserved: nothing, free: nothing }
    : roomOn(gpu, slices, config);
  const outside = (isMig ? [] : [...monitor.memoryByPid(gpu)])
    .filter(([pid]) => !sliceOf(pid, slices))
    .map(([pid, usedBytes]) => ({ pid, name: namesOf(pid)?.name ?? null, usedBytes }))
    .sort((a, b) => b.usedBytes - a.usedBytes);
  return {
    ...{ index, uuid, name, isMig },
    sliceCount: slices.filter(({ gpus }) => gpus.some((grant) => grant.uuid === uuid)).length,
    capacityBytes: offered.memoryBytes,
    reservedBytes: reserved.memoryBytes,
    freeBytes: free.memoryBytes,
    capacityPercent: offered.computePercent,
    reservedPercent: reserved.computePercent,
    freePercent: free.computePercent,
    usableBytes,
    usedBytes: isMig ? 0 : monitor.memory(gpu).usedBytes,
    utilizationPercent: monitor.utilizationPercent(gpu),
    outside,
    outsideBytes: outside.reduce((total, { usedBytes }) => total + usedBytes, 0),
  };
}
