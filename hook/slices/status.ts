// A slice's record and usage together, as the listings show them. Needs no privilege.
import * as proc from "../linux/processes.js";
import type { Slice } from "../store/records.js";
import type { GpuUsage, ProcessGpuUsage, ProcessUsage, Usage } from "../store/usage-file.js";
import { readUsage } from "../store/usage-file.js";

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
    processes: readonly ProcessStatus[];
  }>;

export type SliceStatus = Readonly<{
  id: string;
  name: string;
  engine: string;
  key: string;
  createdAt: string;
  hostPid: number | null;
  pidNamespace: number | null;
  cgroup: string | null;
  /** If false, the figures of use are all 0 and mean nothing. */
  isUsageReadable: boolean;
  fault: string | null;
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
};

/** This walks /proc to find host PIDs. `readUsage` is cheaper, where they are not needed. */
export function readStatus(stateDir: string, slices: readonly Slice[]): SliceStatus[] {
  const finder = new ProcessFinder();
  return slices.map((slice) => {
    const usage = readUsage(stateDir, slice);
    const processes = (usage?.processes ?? []).map((own) => ({
      own,
      found: finder.find(own, slice),
    }));
    const gpus = slice.gpus.map((grant, position): GpuStatus => {
      const { uuid, index, memoryBytes: limitBytes, computePercent, weight } = grant;
      return {
        ...{ uuid, index, limitBytes, computePercent, weight },
        ...(usage?.gpus[position] ?? NO_USE),
        processes: processes.flatMap(({ own: { pid, gpus: used }, found }) => {
          const use = used[position];
          if (!use || !(use.usedBytes > 0 || use.isCompute || use.isGraphics)) return [];
          return [{ pid, hostPid: found?.hostPid ?? null, name: found?.name ?? null, ...use }];
        }),
      };
    });
    const { id, name, engine, key, createdAt, pidNamespace = null, cgroup = null } = slice;
    return {
      ...{ id, name, engine, key, createdAt, hostPid: slice.holders[0]?.pid ?? null },
      ...{ pidNamespace, cgroup, isUsageReadable: usage !== undefined },
      fault: usage?.fault ?? null,
      gpus,
    };
  });
}

type Candidate = Readonly<{
  hostPid: number;
  name: string;
  pidNamespace: number | undefined;
  cgroup: string | undefined;
}>;

/** Maps the PIDs in usage files to the host's, reading each process at most once. */
class ProcessFinder {
  #byInnerPid: Map<number, { hostPid: number; name: string }[]> | undefined;
  readonly #candidates = new Map<number, Candidate[]>();

  find({ pid, pidNamespace }: ProcessUsage, slice: Slice): Candidate | undefined {
    return this.#withInnerPid(pid).find((candidate) => {
      if (slice.cgroup && !proc.isInCgroup(candidate.cgroup, slice.cgroup)) return false;
      if (pidNamespace && candidate.pidNamespace) return candidate.pidNamespace === pidNamespace;
      // Only root sees other users' namespaces. The cgroup is the next best thing.
      return slice.cgroup !== undefined || (!slice.pidNamespace && candidate.hostPid === pid);
    });
  }

  #withInnerPid(innerPid: number): Candidate[] {
    this.#byInnerPid ??= indexProcesses();
    const candidates =
      this.#candidates.get(innerPid) ??
      (this.#byInnerPid.get(innerPid) ?? []).map(({ hostPid, name }) => ({
        hostPid,
        name,
        pidNamespace: proc.namespaceOf(hostPid, "pid"),
        cgroup: proc.cgroupOf(hostPid),
      }));
    this.#candidates.set(innerPid, candidates);
    return candidates;
  }
}

function indexProcesses(): Map<number, { hostPid: number; name: string }[]> {
  const index = new Map<number, { hostPid: number; name: string }[]>();
  for (const hostPid of proc.allPids()) {
    const names = proc.namesOf(hostPid);
    if (!names) continue;
    index.set(names.innerPid, [...(index.get(names.innerPid) ?? []), { hostPid, ...names }]);
  }
  return index;
}
