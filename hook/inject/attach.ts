// Mounts the limiter, the slice's files and the virtual NVML into one mount namespace.
import { statSync } from "node:fs";
import { messageOf, SliceError } from "../base/errors.js";
import { isSameFile } from "../linux/files.js";
import * as mounts from "../linux/mounts.js";
import { namespaceOf } from "../linux/processes.js";
import { hostPaths, slicePaths } from "../store/paths.js";
import type { Slice } from "../store/records.js";
import { formatBytes, KIB } from "../base/units.js";
import { type HostFile, placeFile, withHostFiles } from "./host-files.js";
import {
  NESTED_PRELOAD_NAME,
  PRELOAD_FILES,
  preloadList,
  SLICE_DIR,
  SLICE_DIR_NAME,
  writeLimiter,
} from "./layout.js";
import { checkLoader, type Program } from "./loader.js";
import { prepareEtc } from "./mount-points.js";
import { type Entry, type Rootfs, withRootfs } from "./rootfs.js";
import { coverNvml, prepareNvml } from "./virtual-nvml.js";

const MAX_PRELOAD_BYTES = 64 * KIB;

export type MountTarget = Readonly<{
  /** A process in the namespace. It must not be the host's, nor propagate mounts to the host. */
  pid: number;
  /** Where a container that has not pivoted yet has its root. */
  rootfs?: string;
  /** Where NVML may be inside, besides the usual places. */
  libraryDirs: readonly string[];
}>;

type Region = Readonly<Record<"limits" | "usage" | "presence", HostFile>>;

/** Refuses what cannot be limited, and changes nothing. This process may yet leave its namespace. */
export function checkTarget({ pid, rootfs = "/" }: MountTarget, program: Program): void {
  const isInOurs = namespaceOf(pid, "mnt") === namespaceOf(process.pid, "mnt");
  if (isInOurs && pid !== process.pid) throw sharesHostMounts();
  withRootfs(pid, rootfs, (inside) => checkLoader(inside, program));
}

/** Programs that start in the namespace from now on are limited. Doing it twice changes nothing. */
export function attachSlice(stateDir: string, slice: Slice, target: MountTarget): void {
  if (namespaceOf(target.pid, "mnt") === slice.hostMountNamespace) throw sharesHostMounts();
  const { limits, usage } = slicePaths(stateDir, slice.key);
  try {
    const hostEtc = statSync("/etc");
    withHostFiles((take) => {
      const { presence } = hostPaths(stateDir);
      const region = { limits: take(limits), usage: take(usage), presence: take(presence) };
      withRootfs(target.pid, target.rootfs ?? "/", (rootfs) => {
        if (isSameFile(rootfs.resolve(`${SLICE_DIR}/limits`)?.stats, region.limits.stats)) return;
        const lists = PRELOAD_FILES.map((name) => preloadList(readPreloadFile(rootfs, name)));
        const etc = prepareEtc(rootfs, hostEtc, slice.selinuxLabel);
        const { libraryDirs } = target;
        mountAll(rootfs, etc, { region, lists, libraryDirs, label: slice.selinuxLabel });
      });
    });
  } catch (cause) {
    if (cause instanceof SliceError) throw cause;
    const problem = `cannot mount the limiter at ${SLICE_DIR} (${messageOf(cause)})`;
    const remedy = "gpuslice needs the right to enter the mount namespace and to mount there";
    throw new SliceError("HOST_FAULT", problem, remedy, { cause });
  }
}

function sharesHostMounts(): SliceError {
  const problem = "the container has no mount namespace of its own, so it cannot be limited alone";
  return new SliceError("BAD_DOCUMENT", problem, "give it one, and run it with runc or crun");
}

/** A file that is not world-readable is ignored: copying it would reveal its content. */
export function readPreloadFile(rootfs: Rootfs, name: string): string {
  const file = rootfs.resolve(`/etc/${name}`);
  if (!file?.stats.isFile() || (file.stats.mode & 0o004) === 0) return "";
  if (file.stats.size > MAX_PRELOAD_BYTES) {
    const problem = `/etc/${name} in the image is larger than ${formatBytes(MAX_PRELOAD_BYTES)}`;
    throw new SliceError("UNSUPPORTED_IMAGE", problem, "it should only list libraries");
  }
  return rootfs.read(file, 0, MAX_PRELOAD_BYTES).toString();
}

type Contents = Readonly<{
  region: Region;
  lists: readonly string[];
  libraryDirs: readonly string[];
  label: string | undefined;
}>;

/** The libraries are copied to a tmpfs made here, so they load even if the state directory is noexec. */
function mountAll(
  rootfs: Rootfs,
  etc: Entry,
  { region, lists, libraryDirs, label }: Contents,
): void {
  const flags = mounts.MS_NOSUID | mounts.MS_NODEV;
  const directory = mountSliceDir(rootfs, etc, flags, label);
  writeLimiter(directory.path);
  placeFile(rootfs, region.limits, directory, "limits", mounts.MS_DATA | mounts.MS_RDONLY);
  placeFile(rootfs, region.presence, directory, "census", mounts.MS_DATA | mounts.MS_RDONLY);
  placeFile(rootfs, region.usage, directory, "usage", mounts.MS_DATA);
  PRELOAD_FILES.forEach((name, index) => rootfs.makeFile(directory, name, lists[index]));
  rootfs.makeFile(directory, NESTED_PRELOAD_NAME, preloadList(""));
  const lib = rootfs.reopen(directory, "lib");
  const nvmlCopies = prepareNvml(rootfs, lib, libraryDirs);
  mounts.setMountFlags(directory.path, flags | mounts.MS_RDONLY);

  coverNvml(rootfs, lib, nvmlCopies);
  for (const name of PRELOAD_FILES) {
    const list = rootfs.reopen(directory, name);
    mounts.bindMount(list.path, rootfs.reopen(etc, name).path);
    if (!isSameFile(rootfs.resolve(`/etc/${name}`)?.stats, list.stats)) {
      throw changedMeanwhile(`/etc/${name}`);
    }
  }
  if (!isSameFile(rootfs.resolve(SLICE_DIR)?.stats, directory.stats)) {
    throw changedMeanwhile(SLICE_DIR);
  }
}

/** Paths below the result are safe to use, since it is checked to be the tmpfs just mounted. */
function mountSliceDir(rootfs: Rootfs, etc: Entry, flags: number, label?: string): Entry {
  const point = rootfs.reopen(etc, SLICE_DIR_NAME);
  mounts.mountTmpfs(point.path, flags, "mode=755", label);
  const directory = rootfs.reopen(etc, SLICE_DIR_NAME);
  const isCovered = rootfs.mountIdOf(directory) !== rootfs.mountIdOf(point);
  if (!isCovered || !rootfs.isOnNewMount(directory)) throw changedMeanwhile(SLICE_DIR);
  return directory;
}

function changedMeanwhile(path: string): SliceError {
  const problem = `${path} in the container changed while the limiter was being mounted`;
  return new SliceError("UNSUPPORTED_IMAGE", problem, "stop whatever changes the image's files");
}
