// Which slice a process belongs to, judged only by what the kernel reports. In doubt, none.
import * as proc from "../linux/processes.js";
import type { Slice } from "../store/records.js";

const MAX_GENERATIONS = 64;

/** A process that has left its slice's mounts and cgroup still has an ancestor that has not. */
export function sliceOf(pid: number, slices: readonly Slice[]): Slice | undefined {
  let ancestor: number | undefined = pid;
  for (let step = 0; ancestor !== undefined && ancestor > 1 && step < MAX_GENERATIONS; step++) {
    const pidNamespace = proc.namespaceOf(ancestor, "pid");
    const found = byMounts(ancestor, slices) ?? byCgroup(ancestor, pidNamespace, slices);
    if (found) return found;
    // Containers can share a PID namespace, whose first process adopts the orphans of them all.
    // So neither the namespace nor a parent in it says which container a process belongs to.
    if (slices.some((slice) => pidNamespace && slice.pidNamespace === pidNamespace)) break;
    ancestor = proc.parentOf(ancestor);
  }
  return undefined;
}

/** The limits that the process's own limiter reads. The last mount on a place is the one on top. */
function byMounts(pid: number, slices: readonly Slice[]): Slice | undefined {
  const mounts = proc.readProcFile(pid, "mountinfo") ?? "";
  const limits = /\/slices\/(\w+)\/limits \/etc\/\.gpuslice\/limits /g;
  const key = [...mounts.matchAll(limits)].at(-1)?.[1];
  return slices.find((slice) => slice.key === key);
}

/** The innermost slice around the process. Where several have that cgroup, the namespace decides. */
function byCgroup(
  pid: number,
  pidNamespace: number | undefined,
  slices: readonly Slice[],
): Slice | undefined {
  const own = proc.cgroupOf(pid);
  const around = slices.filter(({ cgroup }) => cgroup && proc.isInCgroup(own, cgroup));
  const depth = Math.max(...around.map(({ cgroup = "" }) => cgroup.length));
  const innermost = around.filter(({ cgroup }) => cgroup?.length === depth);
  const [found, ...others] = innermost.filter(
    (slice) => innermost.length === 1 || slice.pidNamespace === pidNamespace,
  );
  return others.length === 0 ? found : undefined;
}
