// Which slice a process belongs to, judged only by what the kernel reports. In doubt, none.
import { append } from "../base/maps.js";
import * as proc from "../linux/processes.js";
import type { Slice } from "../store/records.js";

const MAX_GENERATIONS = 64;

type Index = Readonly<{
  byKey: ReadonlyMap<string | undefined, Slice>;
  byCgroup: ReadonlyMap<string, readonly Slice[]>;
  pidNamespaces: ReadonlySet<number | undefined>;
}>;

/** Callers ask about many processes with one list, which is therefore indexed only once. */
const indexes = new WeakMap<readonly Slice[], Index>();

function indexOf(slices: readonly Slice[]): Index {
  const known = indexes.get(slices);
  if (known) return known;
  const byCgroup = new Map<string, Slice[]>();
  for (const slice of slices) if (slice.cgroup) append(byCgroup, slice.cgroup, slice);
  const byKey = new Map(slices.map((slice) => [slice.key, slice]));
  const pidNamespaces = new Set(slices.flatMap(({ pidNamespace }) => pidNamespace ?? []));
  const index = { byKey, byCgroup, pidNamespaces };
  indexes.set(slices, index);
  return index;
}

/** A process that has left its slice's mounts and cgroup still has an ancestor that has not. */
export function sliceOf(pid: number, slices: readonly Slice[]): Slice | undefined {
  const index = indexOf(slices);
  let ancestor: number | undefined = pid;
  for (let step = 0; ancestor !== undefined && ancestor > 1 && step < MAX_GENERATIONS; step++) {
    const mounted = index.byKey.get(mountedKeyOf(ancestor));
    if (mounted) return mounted;
    const pidNamespace = proc.namespaceOf(ancestor, "pid");
    const found = byCgroup(ancestor, pidNamespace, index);
    if (found) return found;
    // Containers can share a PID namespace, whose first process adopts the orphans of them all.
    // So neither the namespace nor a parent in it says which container a process belongs to.
    if (index.pidNamespaces.has(pidNamespace)) break;
    ancestor = proc.parentOf(ancestor);
  }
  return undefined;
}

/** The limits that the process's own limiter reads. The last mount on a place is the one on top. */
export function mountedKeyOf(pid: number): string | undefined {
  const mounts = proc.readProcFile(pid, "mountinfo") ?? "";
  const limits = /\/slices\/(\w+)\/limits(?:\/\/deleted)? \/etc\/\.gpuslice\/limits /g;
  return [...mounts.matchAll(limits)].at(-1)?.[1];
}

/** The innermost slice around the process. Where several have that cgroup, the namespace decides. */
function byCgroup(pid: number, pidNamespace: number | undefined, index: Index): Slice | undefined {
  const innermost = proc
    .enclosingCgroups(proc.cgroupOf(pid))
    .map((cgroup) => index.byCgroup.get(cgroup))
    .find((slices) => slices !== undefined);
  const [found, ...others] = (innermost ?? []).filter(
    (slice) => innermost?.length === 1 || slice.pidNamespace === pidNamespace,
  );
  return others.length === 0 ? found : undefined;
}
