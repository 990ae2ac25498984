// Which GPUs a container can open. The hook runs after NVIDIA's, so their device nodes are there.
import { type Rootfs, withRootfs } from "../../inject/rootfs.js";
import { deniedNodes } from "../../linux/device-cgroup.js";
import type { GivenGpus } from "../../policy/decide.js";
import type { OciConfig } from "./documents.js";

const NVIDIA_MAJOR = 195;
const FIRST_CONTROL_MINOR = 254; // nvidia-modeset, then nvidiactl

/** `rootfs` is where the process's mount namespace has the container's root file system. */
export function gpusOf(config: OciConfig, pid: number, rootfs: string): GivenGpus {
  const visible = withRootfs(pid, rootfs, (inside) => visibleNodes(config, inside));
  // Engines and NVIDIA's hook allow each node that they create. A bind mount allows nothing.
  const isBound = config.mounts?.some(({ source = "" }) => /^\/dev(\/?$|\/nvidia\d)/.test(source));
  const denied = isBound && visible.length > 0 ? deniedNodes(pid, visible) : [];
  const names = visible.filter((name) => !denied.includes(name));

  const isPrivileged = config.linux?.devices?.some(({ path }) => path === "/dev/kmsg");
  const hasHostDev = config.mounts?.some(({ source = "" }) => /^\/dev\/?$/.test(source));
  const destinations = config.mounts?.map(({ destination }) => destination);
  const hasDriver = /nvidia|libcuda/.test(JSON.stringify([destinations, config.hooks]));
  const hasAllDevices = isPrivileged === true || hasHostDev === true;
  return {
    names,
    areUnused: names.length === 0 || (hasAllDevices && !hasDriver),
    ...(hasAllDevices && { reason: isPrivileged ? "is privileged" : "has the host's /dev" }),
  };
}

/** By the host's names for them. A node may have any name inside, so its numbers tell. */
function visibleNodes(config: OciConfig, rootfs: Rootfs): string[] {
  const paths = [
    ...rootfs
      .list(rootfs.resolve("/dev"))
      .filter((name) => /^nvidia\d+$/.test(name))
      .map((name) => `/dev/${name}`),
    ...(config.linux?.devices ?? [])
      .filter(({ major }) => major === NVIDIA_MAJOR)
      .map(({ path }) => path),
  ];
  const minors = [...new Set(paths)].flatMap((path) => {
    const stats = rootfs.withTemporaryEntries(() => rootfs.resolve(path)?.stats);
    return stats?.isCharacterDevice() && stats.rdev >> 8 === NVIDIA_MAJOR ? stats.rdev & 0xff : [];
  });
  return [...new Set(minors)]
    .filter((minor) => minor < FIRST_CONTROL_MINOR)
    .map((minor) => `/dev/nvidia${minor}`);
}
