// The preload files of a slice: what the image lists, then the limiter.
import { chmodSync, chownSync } from "node:fs";
import { SliceError } from "../base/errors.js";
import { formatBytes, KIB } from "../base/units.js";
import { tryMakeAppendOnly } from "../linux/attributes.js";
import * as mounts from "../linux/mounts.js";
import { PRELOAD_FILES, preloadList } from "./layout.js";
import type { Entry, Rootfs } from "./rootfs.js";

const MAX_PRELOAD_BYTES = 64 * KIB;

export type PreloadFile = Readonly<{
  name: string;
  list: string;
  uid: number;
  gid: number;
  mode: number;
}>;

/** Each keeps the owner and mode of the image's file, so that the same users can add to it. */
export function planPreloadFiles(rootfs: Rootfs): PreloadFile[] {
  const { uid, gid } = (rootfs.resolve("/etc") ?? rootfs.root).stats;
  return PRELOAD_FILES.map((name) => {
    const file = findPreloadFile(rootfs, name);
    return {
      name,
      list: preloadList(readList(rootfs, name, file)),
      // A mount point from an earlier start belongs to the host's root, even in a user namespace.
      uid: file?.stats.uid || uid,
      gid: file?.stats.gid || gid,
      mode: ((file?.stats.mode ?? 0o644) & 0o666) | 0o444,
    };
  });
}

export function readPreloadFile(rootfs: Rootfs, name: string): string {
  return readList(rootfs, name, findPreloadFile(rootfs, name));
}

/** A file that is not world-readable is ignored: copying it would reveal its content. */
function findPreloadFile(rootfs: Rootfs, name: string): Entry | undefined {
  const file = rootfs.resolve(`/etc/${name}`);
  return file?.stats.isFile() && (file.stats.mode & 0o004) !== 0 ? file : undefined;
}

function readList(rootfs: Rootfs, name: string, file: Entry | undefined): string {
  if (file && file.stats.size > MAX_PRELOAD_BYTES) {
    const problem = `/etc/${name} in the image is larger than ${formatBytes(MAX_PRELOAD_BYTES)}`;
    throw new SliceError("UNSUPPORTED_IMAGE", problem, "it should only list libraries");
  }
  return rootfs.read(file, 0, MAX_PRELOAD_BYTES).toString();
}

/**
 * Writes the file in the slice's directory, which must still be writable, and mounts it in /etc.
 * It is append-only, so a program can add a library and cannot take the limiter out. Before Linux
 * 6.0 a tmpfs has no such attribute, and the mount is read-only instead.
 */
export function mountPreloadFile(
  rootfs: Rootfs,
  { name, list, uid, gid, mode }: PreloadFile,
  directory: Entry,
  etc: Entry,
): Entry {
  rootfs.makeFile(directory, name, list);
  const file = rootfs.reopen(directory, name);
  chownSync(file.path, uid, gid);
  chmodSync(file.path, mode);
  const isAppendOnly = tryMakeAppendOnly(file.path);
  // A bind mount inherits the flags of its source.
  const flags = mounts.MS_NOSUID | mounts.MS_NODEV;
  if (!isAppendOnly) mounts.setMountFlags(directory.path, flags | mounts.MS_RDONLY);
  mounts.bindMount(file.path, rootfs.reopen(etc, name).path);
  if (!isAppendOnly) mounts.setMountFlags(directory.path, flags);
  return file;
}
