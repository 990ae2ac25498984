// Which slice a process belongs to, judged only by what the kernel reports. In doubt, none.
//
// The guard kills by this. So a user must not be able to put another's process in their slice, nor
// their own process in another's slice, to push that over its limit.
import { append } from "../base/maps.js";
import { SLICE_DIR } from "../inject/layout.js";
import { parseMount } from "../linux/mount-tables.js";
import { belongsTo, realUidOf } from "../linux/ownership.js";
import * as proc from "../linux/processes.js";
import { isMadeByGpuslice } from "../store/mounted-slices.js";
import type { Slice } from "../store/records.js";
import { preloadedKeyOf } from "../store/user-files.js";

const MAX_GENERATIONS = 64;

type Index = Readonly<{
  byKey: ReadonlyMap<string | undefined, Slice>;
  byCgroup: ReadonlyMap<string, readonly Slice[]>;
  pidNamespaces: ReadonlySet<number | undefined>;
  /** The slices of `gpuslice run` without root, which have no mounts or cgroup to be known by. */
  commands: readonly Slice[];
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
  const commands = slices.filter(({ uid, engine }) => uid !== undefined && engine === "run");
  const index = { byKey, byCgroup, pidNamespaces, commands };
  indexes.set(slices, index);
  return index;
}

/** A process that has left its slice's mounts and cgroup still has an ancestor that has not. */
export function sliceOf(pid: number, slices: readonly Slice[]): Slice | undefined {
  const index = indexOf(slices);
  const realUid = index.commands.length > 0 ? realUidOf(pid) : undefined;
  const commands = index.commands.filter(({ uid }) => uid === realUid);
  let ancestor: number | undefined = pid;
  for (let step = 0; ancestor !== undefined && ancestor > 1 && step < MAX_GENERATIONS; step++) {
    const mounted = byMounts(ancestor, pid, index) ?? byCommand(ancestor, commands);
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

/**
 * In a user namespace anyone can mount any slice's limits. So that counts only for the slice's own
 * user, or on a tmpfs that root made for it.
 */
function byMounts(ancestor: number, pid: number, { byKey }: Index): Slice | undefined {
  const lines = (proc.readProcFile(ancestor, "mountinfo") ?? "").split("\n");
  const mounts = lines.filter((line) => line.includes(` ${SLICE_DIR}`)).map(parseMount);
  const madeByRoot = mounts
    .filter((mount) => mount.mountPoint === SLICE_DIR && isMadeByGpuslice(mount))
    .map(({ id }) => id);
  for (const { root, mountPoint, parentId } of mounts.reverse()) {
    const slice = byKey.get(/\/slices\/(\w+)\/limits(?:\/\/deleted)?$/.exec(root)?.[1]);
    if (!slice || mountPoint !== `${SLICE_DIR}/limits`) continue;
    if (slice.uid === undefined ? madeByRoot.includes(parentId) : belongsTo(pid, slice.uid))
      return slice;
  }
  return undefined;
}

/** The command itself, or a process that has its limiter loaded, as one that outlives it does. */
function byCommand(pid: number, commands: readonly Slice[]): Slice | undefined {
  if (commands.length === 0) return undefined;
  const preloaded = preloadedKeyOf(pid);
  return commands.find(
    ({ key, holders }) =>
      key === preloaded || holders.some((holder) => holder.pid === pid && proc.isRunning(holder)),
  );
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
