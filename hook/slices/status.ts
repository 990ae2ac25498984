// A slice's record and usage together, as the listings show them. Needs no privilege.
import { existsSync } from "node:fs";
import { priorityOf } from "../policy/priority.js";
import { queueOf } from "../policy/queue.js";
import type { Priority } from "../policy/request/slice-settings.js";
import { grantsOf, isActive } from "../policy/types.js";
import { listSlices } from "../store/listing.js";
import { HolderFinder, hasPid } from "../store/holders.js";
import { slicePaths } from "../store/paths.js";
import { canYield, type Slice } from "../store/records.js";
import { readSwapUsage } from "../store/swap-usage.js";
import type { GpuUsage, ProcessGpuUsage } from "../store/usage-file.js";
import { readUsage } from "../store/usage-file.js";
import { ProcessFinder } from "./process-finder.js";
import {
  type GpuSwapStatus,
  gpuSwapStatusOf,
  idleSecondsOf,
  type SwapStatus,
  swapStatusOf,
} from "./swap/status.js";

export type ProcessStatus = ProcessGpuUsage &
  Readonly<{
    /** As the process knows it. */
    pid: number;
    /** Null if the process that took the memory is gone, and a child keeps it. */
    hostPid: number | null;
    name: string | null;
  }>;

export type GpuStatus = GpuUsage &
  Readonly<{
    uuid: string;
    /** On the host. */
    index: number;
    limitBytes: number | null;
    computePercent: number | null;
    weight: number;
    /** The annotation, variable, option or configuration key behind each of the three. */
    memorySource: string | null;
    computeSource: string | null;
    weightSource: string | null;
    /** Null unless the slice swaps. `usedBytes` counts its memory wherever that is. */
    swap: GpuSwapStatus | null;
    processes: readonly ProcessStatus[];
  }>;

export type QueueStatus = Readonly<{
  /** From 1. Null once the deadline has passed. */
  place: number | null;
  reason: string;
  deadline: string | null;
  /** What it asks for: so many GPUs, and on each of them so much. */
  gpuCount: number;
  limitBytes: number | null;
  computePercent: number | null;
}>;

export type SliceStatus = Readonly<{
  id: string;
  name: string;
  engine: string;
  key: string;
  user: string | null;
  state: Slice["state"];
  priority: Priority;
  prioritySource: string | null;
  /** False for a slice that an earlier release started. */
  canYield: boolean;
  /** Null unless it is waiting, in which case `gpus` is empty. */
  queue: QueueStatus | null;
  createdAt: string;
  hostPid: number | null;
  pidNamespace: number | null;
  cgroup: string | null;
  /** If false, the figures of use are all 0 and mean nothing. */
  isUsageReadable: boolean;
  fault: string | null;
  /** Since it last had GPU work. Null if that is not known. */
  idleSeconds: number | null;
  /** Null unless it swaps, and has been admitted. */
  swap: SwapStatus | null;
  gpus: readonly GpuStatus[];
}>;

const NO_USE: GpuUsage = {
  usedBytes: 0,
  managedBytes: 0,
  importedBytes: 0,
  peakBytes: 0,
  refusals: 0,
  lastRefusedBytes: 0,
  utilizationPercent: 0,
  busySeconds: 0,
  throttledSeconds: 0,
  yieldedSeconds: 0,
};

/** This walks /proc to find host PIDs. `readUsage` is cheaper, where they are not needed. */
export function readStatus(stateDir: string, slices: readonly Slice[]): SliceStatus[] {
  const finder = new ProcessFinder();
  const holders = new HolderFinder();
  const queue = slices.every(isActive) ? [] : queueOf(listSlices(stateDir), Date.now());
  const places = new Map(queue.map(({ key }, index) => [key, index + 1]));
  const hostPidOf = ({ holders: [first] }: Slice): number | null =>
    (first && (hasPid(first, first.pid) ? first.pid : holders.pidOf(first))) ?? null;
  return slices.map((slice) => {
    const usage = readUsage(stateDir, slice);
    const swapUsage = readSwapUsage(stateDir, slice);
    const processes = (usage?.processes ?? []).map((own) => ({
      own,
      found: finder.find(own, slice),
    }));
    const gpus = grantsOf(slice).map((grant, position): GpuStatus => {
      const { uuid, index, memoryBytes: limitBytes, computePercent, weight } = grant;
      const { memorySource = null, computeSource = null, weightSource = null } = grant;
      return {
        ...{ uuid, index, limitBytes, computePercent, weight },
        ...{ memorySource, computeSource, weightSource },
        ...(usage?.gpus[position] ?? NO_USE),
        swap: gpuSwapStatusOf(slice, swapUsage, position),
        processes: processes.flatMap(({ own: { pid, gpus: used }, found }) => {
          const use = used[position];
          if (!use || !(use.usedBytes > 0 || use.isCompute || use.isGraphics)) return [];
          return [{ pid, hostPid: found?.hostPid ?? null, name: found?.name ?? null, ...use }];
        }),
      };
    });
    const { id, name, engine, key, createdAt, pidNamespace = null, cgroup = null } = slice;
    return {
      ...{ id, name, engine, key, user: slice.user ?? null, state: slice.state },
      priority: priorityOf(slice),
      prioritySource: slice.gpus[0]?.prioritySource ?? null,
      canYield: canYield(slice),
      queue: queueStatusOf(slice, places.get(key) ?? null),
      ...{ createdAt, hostPid: hostPidOf(slice) },
      ...{ pidNamespace, cgroup, isUsageReadable: usage !== undefined },
      fault: usage?.fault ?? null,
      idleSeconds: idleSecondsOf(slice, usage?.activeNs, swapUsage),
      swap: swapStatusOf(slice, swapUsage),
      gpus,
    };
  });
}

/** For a listing. A slice that was released while it was being read is left out, not shown as damaged. */
export function readLiveStatus(stateDir: string, slices: readonly Slice[]): SliceStatus[] {
  return readStatus(stateDir, slices).filter(
    ({ key, isUsageReadable, swap }) =>
      (isUsageReadable && swap?.state !== "unknown") ||
      existsSync(slicePaths(stateDir, key).record),
  );
}

function queueStatusOf(slice: Slice, place: number | null): QueueStatus | null {
  if (isActive(slice) || !slice.waiting) return null;
  const { count: gpuCount, deadline = null, reason } = slice.waiting;
  const { memoryBytes: limitBytes = null, computePercent = null } = slice.gpus[0] ?? {};
  return {
    place,
    reason: place === null ? "its deadline has passed" : reason,
    deadline,
    gpuCount,
    limitBytes,
    computePercent,
  };
}
