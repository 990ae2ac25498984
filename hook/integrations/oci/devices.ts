// Which GPUs a container has. The hook runs after NVIDIA's, so their device nodes are there.
import type { Rootfs } from "../../inject/rootfs.js";
import type { GivenGpus } from "../../policy/decide.js";
import type { OciConfig } from "./documents.js";

const NVIDIA_MAJOR = 195;
const FIRST_CONTROL_MINOR = 254; // nvidia-modeset, then nvidiactl
const GPU_NODE = /^\/dev\/nvidia\d+$/;

/** From the device nodes in the config, and those that earlier hooks put in /dev. */
export function gpusOf(config: OciConfig, rootfs: Rootfs): GivenGpus {
  const dev = rootfs.resolve("/dev");
  const made = rootfs
    .list(dev)
    .filter((name) => GPU_NODE.test(`/dev/${name}`))
    .map((name) => {
      const stats = dev && rootfs.child(dev, name)?.stats;
      const rdev = stats?.isCharacterDevice() ? stats.rdev : 0;
      return nodeName(`/dev/${name}`, rdev >> 8, rdev & 0xff);
    });
  const listed = (config.linux?.devices ?? []).map(({ path, type, major, minor }) =>
    nodeName(path, type === "b" ? 0 : major, minor),
  );
  const names = [...new Set([...listed, ...made])].filter((name) => GPU_NODE.test(name));
  return { names, areUnused: names.length === 0 || hasGpusByAccident(config) };
}

/** A privileged container has every device, and is no GPU container unless it got the driver too. */
function hasGpusByAccident({ linux, mounts, hooks }: OciConfig): boolean {
  const hasEveryDevice =
    linux?.devices?.some(({ path }) => path === "/dev/kmsg") ||
    mounts?.some(({ source, destination }) => source === "/dev" && destination === "/dev");
  const destinations = mounts?.map(({ destination }) => destination);
  return hasEveryDevice === true && !/nvidia|libcuda/.test(JSON.stringify([destinations, hooks]));
}

/** A node may have any name inside, so its numbers come first. */
function nodeName(path: string, major = 0, minor = 0): string {
  return major === NVIDIA_MAJOR && minor < FIRST_CONTROL_MINOR ? `/dev/nvidia${minor}` : path;
}
