// Finds or makes the places in /etc on which the slice's directory and the preload files go.
import { type Stats, symlinkSync } from "node:fs";
import { SliceError, tolerate } from "../base/errors.js";
import { isSameFile } from "../linux/files.js";
import * as mounts from "../linux/mounts.js";
import { PRELOAD_FILES, SLICE_DIR, SLICE_DIR_NAME } from "./layout.js";
import type { Entry, Rootfs } from "./rootfs.js";

const MAX_MIRRORED = 4096;
const UNWRITABLE = ["EROFS", "EACCES", "EPERM", "ENOSPC", "EDQUOT", "EOVERFLOW"];

/**
 * Gives an /etc that has all the mount points. An image's own /etc gains empty ones, as it does
 * for the engine's mounts. One that is read-only, a volume or the host's own is left as it is, and
 * covered by a mirror.
 */
export function prepareEtc(rootfs: Rootfs, hostEtc: Stats, label: string | undefined): Entry {
  const etc = findEtc(rootfs);
  const existing = [SLICE_DIR_NAME, ...PRELOAD_FILES].map((name) => rootfs.child(etc, name));
  if ([etc, ...existing].some((entry) => entry && rootfs.isOnSharedMount(entry))) {
    const problem = "the container's /etc is on a shared mount, so the slice would leak out of it";
    throw new SliceError("UNSUPPORTED_IMAGE", problem, "bind it with rprivate or rslave instead");
  }
  const [directory, ...files] = existing;
  if (directory && !directory.stats.isDirectory()) throw inTheWay(SLICE_DIR, "not a directory");
  const odd = PRELOAD_FILES.find((_, index) => files[index]?.stats.isDirectory());
  if (odd) throw inTheWay(`/etc/${odd}`, "a directory");

  // A mount on the host's own file would be lost as soon as the host replaced that file.
  const isOwn = rootfs.isInImage(etc) && !isSameFile(etc.stats, hostEtc);
  const isReady = isOwn && tolerate(UNWRITABLE, () => addMountPoints(rootfs, etc));
  return isReady || mirror(rootfs, etc, label);
}

function findEtc(rootfs: Rootfs): Entry {
  if (!rootfs.child(rootfs.root, "etc")) {
    tolerate([...UNWRITABLE, "EEXIST"], () => rootfs.makeDirectory(rootfs.root, "etc"));
  }
  const etc = rootfs.resolve("/etc");
  if (etc?.stats.isDirectory() && !isSameFile(etc.stats, rootfs.root.stats)) return etc;
  const problem = "the image has no directory /etc, where the limiter goes";
  throw new SliceError("UNSUPPORTED_IMAGE", problem, "add one to the image");
}

function inTheWay(path: string, what: string): SliceError {
  const problem = `${path} in the image is ${what}, and the limiter goes there`;
  return new SliceError("UNSUPPORTED_IMAGE", problem, "remove it from the image");
}

function addMountPoints(rootfs: Rootfs, etc: Entry): Entry {
  tolerate(["EEXIST"], () => rootfs.makeDirectory(etc, SLICE_DIR_NAME));
  for (const name of PRELOAD_FILES) tolerate(["EEXIST"], () => rootfs.makeFile(etc, name));
  return etc;
}

/**
 * A tmpfs over /etc, with everything of the original bound into it. Writes to those files and
 * directories reach the original. The top level is read-only, so that no new file is silently lost.
 */
function mirror(rootfs: Rootfs, original: Entry, label: string | undefined): Entry {
  const ours: readonly string[] = [SLICE_DIR_NAME, ...PRELOAD_FILES];
  const names = rootfs.list(original).filter((name) => !ours.includes(name));
  if (names.length > MAX_MIRRORED) {
    const problem = `/etc cannot be written to, and has more than ${MAX_MIRRORED} entries`;
    throw new SliceError("UNSUPPORTED_IMAGE", problem, "make the root file system writable");
  }
  mounts.mountTmpfs(original.path, mounts.MS_DATA, "mode=755", label);
  const etc = rootfs.resolve("/etc");
  if (!etc || !rootfs.isOnNewMount(etc)) {
    throw inTheWay("/etc", "changing");
  }
  for (const name of names)
    rootfs.withTemporaryEntries(() => mirrorEntry(rootfs, original, etc, name));
  addMountPoints(rootfs, etc);
  mounts.setMountFlags(etc.path, mounts.MS_DATA | mounts.MS_RDONLY);
  return etc;
}

function mirrorEntry(rootfs: Rootfs, from: Entry, to: Entry, name: string): void {
  const source = rootfs.child(from, name);
  if (!source) return;
  if (source.stats.isSymbolicLink()) {
    const target = rootfs.readLink(from, name);
    if (target !== undefined) symlinkSync(target, `${to.path}/${name}`);
    return;
  }
  if (source.stats.isDirectory()) rootfs.makeDirectory(to, name);
  else rootfs.makeFile(to, name);
  mounts.bindMount(source.path, rootfs.reopen(to, name).path);
}
