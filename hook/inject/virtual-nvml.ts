// Puts the virtual NVML in place of the real one. The limiter enforces the limits and rewrites the
// memory figures by itself, so a copy that cannot be covered is left alone.
import { readAsset } from "../base/assets.js";
import { hasErrno } from "../base/errors.js";
import { DRIVER_LIBRARY_DIRS } from "../gpu/nvml.js";
import { isSameFile } from "../linux/files.js";
import * as mounts from "../linux/mounts.js";
import { MIB } from "../base/units.js";
import { isNativeElf } from "./elf.js";
import { placeFile } from "./host-files.js";
import { REAL_NVML_NAME } from "./layout.js";
import type { Entry, Rootfs } from "./rootfs.js";

const VIRTUAL_NAME = "libnvidia-ml.so.1";
const MAX_MOUNTED = 32;

/**
 * Fills the slice's `lib` directory, and gives the files that the virtual library has to cover.
 * They are covered later, by `coverNvml`, once the directory is read-only.
 */
export function prepareNvml(rootfs: Rootfs, lib: Entry, directories: readonly string[]): Entry[] {
  const found = findCopies(rootfs, directories);
  const [real] = found;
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
  return found.filter((copy) => !rootfs.isOnSharedMount(copy));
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
