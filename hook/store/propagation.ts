// Keeps the slices' mounts out of the mount namespaces of commands and Slurm tasks.
//
// Each slice has two mounts in the state directory. A namespace that receives the host's mounts
// would get those of every other slice, so n of them would hold n² mounts. Therefore, while there
// are slices, the two directories that hold their mounts are bind mounts with peer groups of their
// own (see mount_namespaces(7)). A namespace that unmounts them still has the files beneath, and
// receives no more mounts there.
import { closeSync, existsSync, mkdirSync, opendirSync, realpathSync, rmdirSync } from "node:fs";
import { tolerate } from "../base/errors.js";
import { O_PATH, withFile } from "../linux/files.js";
import * as mounts from "../linux/mounts.js";
import { allPids, namespaceOf } from "../linux/processes.js";
import { hostPaths, slicePaths } from "./paths.js";
import type { Slice } from "./records.js";

const PARENTS = ["slices", "private"] as const;

/** Call it under the lock, before a slice is made. With slices there, it would hide their mounts. */
export function mountParentsIfEmpty(stateDir: string): void {
  if (!unmountParentsIfEmpty(stateDir)) return;
  // A bind mount joins the peer group of its source. To start a new one, the source must be private.
  const staging = stagingOf(stateDir);
  mkdirSync(staging, { mode: 0o700 });
  mounts.bindMountAlone(stateDir, staging);
  mounts.makePrivate(staging);
  for (const name of PARENTS) {
    mounts.bindMountAlone(hostPaths(staging)[name], hostPaths(stateDir)[name]);
  }
  removeStaging(stateDir);
}

/** Call it under the lock, after a slice is removed. Returns whether no slice is left. */
export function unmountParentsIfEmpty(stateDir: string): boolean {
  const directory = opendirSync(hostPaths(stateDir).slices);
  const isEmpty = directory.readSync() === null;
  directory.closeSync();
  if (!isEmpty) return false;
  removeStaging(stateDir);
  unmountParents(stateDir);
  return true;
}

/** Call it in a new namespace that sends no mounts to the host. It keeps the slice's own view. */
export function dropOtherSlicesMounts(stateDir: string, key: string): void {
  const { view, viewedUsage } = slicePaths(stateDir, key);
  const ownView = mounts.cloneMount(view);
  unmountParents(stateDir);
  if (ownView === undefined) return;
  if (!existsSync(viewedUsage)) withFile(view, O_PATH, (fd) => mounts.attachClone(ownView, fd));
  closeSync(ownView);
}

/**
 * Where this process can read a slice's usage file. In a namespace that lacks the slice's mounts,
 * that is below the root of a process in the namespace that made them.
 */
export function viewedUsagePath(stateDir: string, slice: Slice): string {
  return mountedPath(stateDir, slice, "viewedUsage");
}

/** The same for root, to write to it. */
export function privateUsagePath(stateDir: string, slice: Slice): string {
  return mountedPath(stateDir, slice, "usage");
}

function mountedPath(
  stateDir: string,
  { key, hostMountNamespace }: Slice,
  name: "viewedUsage" | "usage",
): string {
  const path = slicePaths(stateDir, key)[name];
  if (hostMountNamespace === undefined || existsSync(path)) return path;
  const pid = processIn(hostMountNamespace);
  const realStateDir = tolerate(["ENOENT"], () => realpathSync.native(stateDir));
  if (pid === undefined || realStateDir === undefined) return path;
  return slicePaths(`/proc/${pid}/root${realStateDir}`, key)[name];
}

const INDEX_LIFETIME_MS = 1000;

/** A process of each mount namespace, so that a listing walks /proc once and not once a slice. */
let index: { pids: Map<number | undefined, number>; madeMs: number } | undefined;

/** A user other than root finds only a process of their own. */
function processIn(namespace: number): number | undefined {
  if (!index || process.uptime() * 1000 - index.madeMs > INDEX_LIFETIME_MS) {
    // In reverse, so that the lowest PID wins: it is likely to be the longest-lived.
    const pids = new Map(
      allPids()
        .reverse()
        .map((pid) => [namespaceOf(pid, "mnt"), pid]),
    );
    index = { pids, madeMs: process.uptime() * 1000 };
  }
  const pid = index.pids.get(namespace);
  return pid !== undefined && namespaceOf(pid, "mnt") === namespace ? pid : undefined;
}

function unmountParents(stateDir: string): void {
  for (const name of PARENTS) mounts.unmountIfMounted(hostPaths(stateDir)[name]);
}

function stagingOf(stateDir: string): string {
  return `${stateDir}/staging`;
}

function removeStaging(stateDir: string): void {
  mounts.unmountIfMounted(stagingOf(stateDir));
  tolerate(["ENOENT"], () => rmdirSync(stagingOf(stateDir)));
}
