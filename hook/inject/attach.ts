// Mounts the limiter, the slice's files and the virtual NVML into one mount namespace.
import { statSync } from "node:fs";
import { messageOf, SliceError } from "../base/errors.js";
import { isSameFile } from "../linux/files.js";
import * as mounts from "../linux/mounts.js";
import { namespaceOf } from "../linux/processes.js";
import { hostPaths, slicePaths } from "../store/paths.js";
import type { Slice } from "../store/records.js";
import { writableUsagePath } from "../store/user-files.js";
import { type HostFile, placeFile, withHostFiles } from "./host-files.js";
import {
  NESTED_PRELOAD_NAME,
  preloadList,
  PRESENCE_NAME,
  SLICE_DIR,
  SLICE_DIR_NAME,
  writeLimiter,
} from "./layout.js";
import { checkLoader, type Program } from "./loader.js";
import { prepareProfile, PROFILE_NAME } from "./login-profile.js";
import { type EtcVolume, prepareEtc } from "./mount-points.js";
import { mountPreloadFile, planPreloadFiles, type PreloadFile } from "./preload-files.js";
import { type Entry, type Rootfs, withRootfs } from "./rootfs.js";
import { coverWithTmpfs } from "./tmpfs.js";
import { coverNvml, prepareNvml } from "./virtual-nvml.js";

export type MountTarget = Readonly<{
  /** A process in the namespace. It must not be the host's, nor propagate mounts to the host. */
  pid: number;
  /** Where a container that has not pivoted yet has its root. */
  rootfs?: string;
  /** Where NVML may be inside, besides the usual places. */
  libraryDirs: readonly string[];
  etcVolume?: EtcVolume | undefined;
  /** What a login shell needs in order to use the slice's GPUs. */
  loginVariables?: Readonly<Record<string, string>> | undefined;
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
  const { limits } = slicePaths(stateDir, slice.key);
  const usage = writableUsagePath(stateDir, slice);
  try {
    const hostEtc = statSync("/etc");
    withHostFiles((take) => {
      const { presence } = hostPaths(stateDir);
      const region = { limits: take(limits), usage: take(usage), presence: take(presence) };
      withRootfs(target.pid, target.rootfs ?? "/", (rootfs) => {
        if (isSameFile(rootfs.resolve(`${SLICE_DIR}/limits`)?.stats, region.limits.stats)) return;
        const preloads = planPreloadFiles(rootfs);
        const label = slice.selinuxLabel;
        const etc = prepareEtc(rootfs, { hostEtc, label, volume: target.etcVolume });
        mountAll(rootfs, etc, target, { region, preloads, label });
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

type Contents = Readonly<{
  region: Region;
  preloads: readonly PreloadFile[];
  label: string | undefined;
}>;

/** The libraries are copied to a tmpfs made here, so they load even if the state directory is noexec. */
function mountAll(
  rootfs: Rootfs,
  etc: Entry,
  { libraryDirs, loginVariables = {} }: MountTarget,
  { region, preloads, label }: Contents,
): void {
  const flags = mounts.MS_NOSUID | mounts.MS_NODEV;
  const findPoint = (): Entry => rootfs.reopen(etc, SLICE_DIR_NAME);
  const directory = coverWithTmpfs(findPoint(), findPoint, { flags, options: "mode=755", label });
  if (!directory) throw changedMeanwhile(SLICE_DIR);
  writeLimiter(directory.path);
  placeFile(rootfs, region.limits, directory, "limits", mounts.MS_DATA | mounts.MS_RDONLY);
  placeFile(rootfs, region.presence, directory, PRESENCE_NAME, mounts.MS_DATA | mounts.MS_RDONLY);
  placeFile(rootfs, region.usage, directory, "usage", mounts.MS_DATA);
  rootfs.makeFile(directory, NESTED_PRELOAD_NAME, preloadList(""));
  const lib = rootfs.reopen(directory, "lib");
  const nvmlCopies = prepareNvml(rootfs, lib, libraryDirs);
  const profile = prepareProfile(rootfs, directory, loginVariables);
  for (const preload of preloads) {
    const path = `/etc/${preload.name}`;
    const { stats } = mountPreloadFile(rootfs, preload, directory, etc);
    if (!isSameFile(rootfs.resolve(path)?.stats, stats)) throw changedMeanwhile(path);
  }
  mounts.setMountFlags(directory.path, flags | mounts.MS_RDONLY);

  coverNvml(rootfs, lib, nvmlCopies);
  if (profile) mounts.bindMount(rootfs.reopen(directory, PROFILE_NAME).path, profile.path);
  if (!isSameFile(rootfs.resolve(SLICE_DIR)?.stats, directory.stats)) {
    throw changedMeanwhile(SLICE_DIR);
  }
}

function changedMeanwhile(path: string): SliceError {
  const problem = `${path} in the container changed while the limiter was being mounted`;
  return new SliceError("UNSUPPORTED_IMAGE", problem, "stop whatever changes the image's files");
}
