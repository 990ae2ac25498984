// Finds or makes the places in /etc on which the slice's directory and the preload files go.
import { accessSync, constants, type Stats, symlinkSync } from "node:fs";
import { SliceError, tolerate } from "../base/errors.js";
import { escapeControls } from "../base/text.js";
import { isSameFile } from "../linux/files.js";
import * as mounts from "../linux/mounts.js";
import { MOUNT_POINTS, PRELOAD_FILES, SLICE_DIR, SLICE_DIR_NAME } from "./layout.js";
import type { Entry, Rootfs } from "./rootfs.js";
import { coverWithTmpfs } from "./tmpfs.js";

const MAX_MIRRORED = 4096;
const UNWRITABLE = ["EROFS", "EACCES", "EPERM", "ENOSPC", "EDQUOT", "EOVERFLOW"];

/** A volume that the engine mounts at /etc. */
export type EtcVolume = Readonly<{
  source: string;
  /** Whether a hook that runs after ours, as NVIDIA's CDI hook does, replaces /etc/ld.so.cache. */
  getsLdconfig: boolean;
}>;

type Surroundings = Readonly<{
  hostEtc: Stats;
  label: string | undefined;
  volume: EtcVolume | undefined;
}>;

/**
 * Gives an /etc that has all the mount points. An image's own /etc gains empty ones, as it does
 * for the engine's mounts. One that is read-only, a volume or the host's own is left as it is: it is
 * used if an administrator has put them there, and otherwise covered by a mirror.
 */
export function prepareEtc(rootfs: Rootfs, { hostEtc, label, volume }: Surroundings): Entry {
  const etc = findEtc(rootfs);
  const existing = MOUNT_POINTS.map((name) => rootfs.child(etc, name));
  if ([etc, ...existing].some((entry) => entry && rootfs.isOnSharedMount(entry))) {
    const problem = "the container's /etc is on a shared mount, so the slice would leak out of it";
    throw new SliceError("UNSUPPORTED_IMAGE", problem, "bind it with rprivate or rslave instead");
  }
  const [directory, ...files] = existing;
  if (directory && !directory.stats.isDirectory()) throw inTheWay(SLICE_DIR, "not a directory");
  const odd = PRELOAD_FILES.find((_, index) => files[index]?.stats.isDirectory());
  if (odd) throw inTheWay(`/etc/${odd}`, "a directory");

  if (existing.every(Boolean)) return etc;

  const isOwn = rootfs.isInImage(etc) && !isSameFile(etc.stats, hostEtc);
  if (isOwn && tolerate(UNWRITABLE, () => addMountPoints(rootfs, etc))) return etc;
  if (volume?.getsLdconfig && isWritable(etc)) throw cannotMirror(volume);
  return mirror(rootfs, etc, label);
}

function isWritable({ path }: Entry): boolean {
  const check = (): true => {
    accessSync(path, constants.W_OK);
    return true;
  };
  return tolerate(UNWRITABLE, check) ?? false;
}

function cannotMirror({ source }: EtcVolume): SliceError {
  return new SliceError(
    "UNSUPPORTED_IMAGE",
    `the volume ${escapeControls(source)} at /etc has no mount points for the limiter, ` +
      "and a later hook could not run ldconfig in a read-only mirror of it",
    "add them with `sudo gpuslice install mount-points --dir VOLUME`, or mount only parts of /etc",
  );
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
  const names = rootfs.list(original).filter((name) => !MOUNT_POINTS.includes(name));
  if (names.length > MAX_MIRRORED) {
    const problem = `/etc cannot be written to, and has more than ${MAX_MIRRORED} entries`;
    throw new SliceError("UNSUPPORTED_IMAGE", problem, "make the root file system writable");
  }
  const { mode, uid, gid } = original.stats;
  const options = `mode=${(mode & 0o777).toString(8)},uid=${uid},gid=${gid}`;
  const find = (): Entry | undefined => rootfs.resolve("/etc");
  const etc = coverWithTmpfs(original, find, { flags: mounts.MS_DATA, options, label });
  if (!etc) throw inTheWay("/etc", "changing");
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
