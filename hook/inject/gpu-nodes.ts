// The GPUs' device nodes in a container: finding them, and hiding those that are not the slice's.
import { SliceError, tolerate } from "../base/errors.js";
import type { DeviceCgroup } from "../linux/device-cgroup.js";
import { denyDevices } from "../linux/device-filter.js";
import { bindMount } from "../linux/mounts.js";
import { type Entry, type Rootfs, withRootfs } from "./rootfs.js";

export const NVIDIA_MAJOR = 195;
const FIRST_CONTROL_MINOR = 254; // nvidia-modeset, then nvidiactl

export type GpuNode = Readonly<{ entry: Entry; minor: number }>;

/** Those named /dev/nvidiaN, and those at `otherPaths`. The numbers tell which GPU a node is. */
export function findGpuNodes(rootfs: Rootfs, otherPaths: readonly string[] = []): GpuNode[] {
  const usual = rootfs.list(rootfs.resolve("/dev")).filter((name) => /^nvidia\d{1,3}$/.test(name));
  return [...new Set([...usual.map((name) => `/dev/${name}`), ...otherPaths])].flatMap((path) => {
    const entry = rootfs.resolve(path);
    if (!entry?.stats.isCharacterDevice() || entry.stats.rdev >> 8 !== NVIDIA_MAJOR) return [];
    const minor = entry.stats.rdev & 0xff;
    return minor < FIRST_CONTROL_MINOR ? { entry, minor } : [];
  });
}

export type HidingTarget = Readonly<{
  pid: number;
  /** Where the container's root file system is until the runtime pivots into it. */
  rootfs: string;
  /** Only if the container has one of its own. */
  cgroup?: DeviceCgroup | undefined;
}>;

/**
 * NVIDIA's libraries skip a GPU that the device cgroup denies, and number the others from 0. Where
 * there is no cgroup to change, the nodes are covered with /dev/null. Doing it twice changes nothing.
 */
export function hideGpus(target: HidingTarget, minors: readonly number[]): void {
  const { pid, cgroup } = target;
  if (minors.length === 0) return;
  const refusals = ["EPERM", "EACCES", "EROFS", "ENOSYS", "EINVAL"];
  if (cgroup && tolerate(refusals, () => denyDevices(cgroup, NVIDIA_MAJOR, minors))) return;

  const hasPivoted = withRootfs(
    pid,
    "/",
    (root) => root.resolve(`${target.rootfs}/dev`) === undefined,
  );
  withRootfs(pid, hasPivoted ? "/" : target.rootfs, (rootfs) => {
    for (const { entry, minor } of findGpuNodes(rootfs)) {
      if (!minors.includes(minor)) continue;
      const cover = rootfs.resolve("/dev/null");
      if (!cover?.stats.isCharacterDevice() || rootfs.isOnSharedMount(entry)) {
        const problem = `cannot hide /dev/nvidia${minor}: the container's /dev is a shared mount or has no /dev/null`;
        throw new SliceError(
          "UNSUPPORTED_IMAGE",
          problem,
          "give it only the GPUs that it should use",
        );
      }
      bindMount(cover.path, entry.path);
    }
  });
}
