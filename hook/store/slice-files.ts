// Makes and removes the files and mounts of one slice. The caller holds the state lock.
import { mkdirSync, realpathSync, rmSync, statSync, unlinkSync, writeFileSync } from "node:fs";
import { tolerate } from "../base/errors.js";
import { isSameFile } from "../linux/files.js";
import * as mounts from "../linux/mounts.js";
import { encodeLimits } from "./limits-file.js";
import { hostPaths, slicePaths, type SlicePaths } from "./paths.js";
import { mountParentsIfEmpty, unmountParentsIfEmpty } from "./propagation.js";
import { type Slice, writeRecord } from "./records.js";
import { createUsageFile, usageFileBytes } from "./usage-file.js";
import { exposeToUser } from "./user-files.js";

/** Leaves nothing behind if it fails. */
export function createSliceFiles(stateDir: string, slice: Slice): void {
  try {
    mountParentsIfEmpty(stateDir);
    writeSliceFiles(stateDir, slice);
  } catch (error) {
    removeSliceFiles(stateDir, slice.key);
    throw error;
  }
}

function writeSliceFiles(stateDir: string, slice: Slice): void {
  const paths = slicePaths(stateDir, slice.key);
  mkdirSync(paths.directory, { mode: 0o755 });
  mkdirSync(paths.view, { mode: 0o755 });
  mkdirSync(paths.private, { mode: 0o755 });
  writeFileSync(paths.limits, encodeLimits(slice, []), { mode: 0o644 });
  mounts.setLabel(paths.limits, slice.selinuxLabel);
  // All containers share the presence file, so its label leaves out the MCS categories.
  mounts.setLabel(hostPaths(stateDir).presence, slice.selinuxLabel?.split(":", 4).join(":"));

  mountUsageDirectory(paths, slice);
  createUsageFile(paths.usage, 0o666, slice);

  // The view must be read-only at the moment it is mounted, and a bind mount inherits the flags of
  // its source. A later remount would not reach the copies propagated to other mount namespaces.
  mounts.setMountFlags(paths.private, mounts.MS_DATA | mounts.MS_RDONLY);
  mounts.bindMount(paths.private, paths.view);
  mounts.setMountFlags(paths.private, mounts.MS_DATA);
  if (slice.uid !== undefined) exposeToUser(stateDir, slice.key, slice.uid);

  writeRecord(stateDir, slice);
}

/**
 * A tmpfs of its own keeps the usage file from growing at a neighbour's cost. Before Linux 5.2 a
 * new mount reaches an existing container only by propagation; where it does not, the file has to
 * lie on the state directory's own file system.
 */
function mountUsageDirectory(paths: SlicePaths, slice: Slice): void {
  const options = `size=${usageFileBytes(slice)},nr_inodes=4,mode=755`;
  mounts.mountTmpfs(paths.private, mounts.MS_DATA, options, slice.selinuxLabel);
  const isSeenBy = ({ pid }: { pid: number }): boolean => {
    const theirs = `/proc/${pid}/root${realpathSync.native(paths.private)}`;
    return isSameFile(statSync(paths.private), statSync(theirs, { throwIfNoEntry: false }));
  };
  if (mounts.canCloneMounts() || slice.holders.every(isSeenBy)) return;
  mounts.unmountIfMounted(paths.private);
  mounts.bindMount(paths.private, paths.private);
}

/** An empty directory makes later listings go on looking for the slice's processes. */
export function keepSliceDirectory(stateDir: string, key: string): void {
  tolerate(["EEXIST"], () => mkdirSync(slicePaths(stateDir, key).directory, { mode: 0o755 }));
}

/** Works on whatever part of the slice exists, so it can be run again after a crash. */
export function removeSliceFiles(stateDir: string, key: string): void {
  const paths = slicePaths(stateDir, key);
  tolerate(["ENOENT", "ENOTDIR", "EISDIR"], () => unlinkSync(paths.record));
  mounts.unmountIfMounted(paths.userMount);
  mounts.unmountIfMounted(paths.view);
  mounts.unmountIfMounted(paths.private);
  rmSync(paths.private, { recursive: true, force: true });
  rmSync(paths.directory, { recursive: true, force: true });
  unmountParentsIfEmpty(stateDir);
}
