// Puts the virtual NVML in place of the real one. The limiter holds the limits and rewrites the
// memory figures by itself, so a copy that cannot be covered is left alone.
import { readAsset } from "../base/assets.js";
import { hasErrno, tolerate } from "../base/errors.js";
import { DRIVER_LIBRARY_DIRS } from "../gpu/nvml.js";
import { isSameFile } from "../linux/files.js";
import * as mounts from "../linux/mounts.js";
import { MIB } from "../base/units.js";
import { isNativeElf } from "./elf.js";
import { type HostFile, placeFile } from "./host-files.js";
import { REAL_NVML_NAME } from "./layout.js";
import { UNWRITABLE } from "./mount-points.js";
import type { Entry, Rootfs } from "./rootfs.js";

const VIRTUAL_NAME = "libnvidia-ml.so.1";
const MAX_MOUNTED = 32;

/** ldconfig links a SONAME to the file with the highest version. No driver will reach this one. */
const OUTRANKING_NAME = "libnvidia-ml.so.9999";

export type NvmlSearch = Readonly<{
  /** Searched before the usual directories. */
  directories: readonly string[];
  /** The host's library, if NVIDIA's hook is yet to bring it in. */
  awaited: HostFile | undefined;
}>;

/**
 * Fills the slice's `lib` directory, and gives the files that the virtual library has to cover.
 * They are covered later, by `coverNvml`, once the directory is read-only.
 */
export function prepareNvml(rootfs: Rootfs, lib: Entry, search: NvmlSearch): Entry[] {
  const found = findCopies(rootfs, search.directories);
  const real = search.awaited ?? found[0];
  if (!real) return [];
  const flags = mounts.MS_RDONLY | mounts.MS_NOSUID | mounts.MS_NODEV;
  try {
    placeFile(rootfs, real, lib, REAL_NVML_NAME, flags);
  } catch (error) {
    // It is on a mount that must stay noexec, and so of no use to the container either.
    if (hasErrno(error, "EPERM")) return [];
    throw error;
  }
  rootfs.makeFile(lib, VIRTUAL_NAME, readAsset(`native/${VIRTUAL_NAME}`), 0o755);
  const ahead = search.awaited && outrankNvidiaHook(rootfs);
  return [...found, ...(ahead ? [ahead] : [])].filter((copy) => !rootfs.isOnSharedMount(copy));
}

export function coverNvml(rootfs: Rootfs, lib: Entry, copies: readonly Entry[]): void {
  for (const copy of copies) mounts.bindMount(rootfs.reopen(lib, VIRTUAL_NAME).path, copy.path);
}

/** Those that the engine mounted come first: they match the host's driver. */
function findCopies(rootfs: Rootfs, directories: readonly string[]): Entry[] {
  const mounted = rootfs.mountPointsNamed("libnvidia-ml.so").slice(0, MAX_MOUNTED);
  const linked = [...directories, ...DRIVER_LIBRARY_DIRS].map((each) => `${each}/${VIRTUAL_NAME}`);
  const copies: Entry[] = [];
  for (const path of new Set([...mounted, ...linked])) {
    const file = rootfs.resolve(path);
    if (!file || !isNativeElf(rootfs, file) || isVirtual(rootfs, file)) continue;
    const isSame = (other: Entry): boolean =>
      isSameFile(other.stats, file.stats) && rootfs.mountIdOf(other) === rootfs.mountIdOf(file);
    if (!copies.some(isSame)) copies.push(file);
  }
  return copies;
}

/** One from an enclosing slice would otherwise be made to depend on itself. */
function isVirtual(rootfs: Rootfs, file: Entry): boolean {
  return file.stats.size < MIB && rootfs.read(file, 0, MIB).includes(REAL_NVML_NAME);
}

/**
 * NVIDIA's hook will mount the real library under its versioned name, over anything of ours, and
 * run ldconfig. So the virtual one goes beside it, in the directory that hook uses.
 */
function outrankNvidiaHook(rootfs: Rootfs): Entry | undefined {
  const triplet = process.arch === "arm64" ? "aarch64-linux-gnu" : "x86_64-linux-gnu";
  const isDebian = rootfs.resolve("/etc/debian_version") !== undefined;
  const directory = (isDebian ? [] : ["/usr/lib64"])
    .concat(`/usr/lib/${triplet}`, `/lib/${triplet}`, "/usr/lib")
    .map((path) => rootfs.resolve(path))
    .find((entry) => entry?.stats.isDirectory());
  if (!directory || !rootfs.isInImage(directory)) return undefined;
  tolerate([...UNWRITABLE, "EEXIST"], () => rootfs.makeFile(directory, OUTRANKING_NAME));
  const file = rootfs.child(directory, OUTRANKING_NAME);
  return file?.stats.isFile() ? file : undefined;
}
