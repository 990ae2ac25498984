// Which GPUs a container has, or is about to get, as names for `selectGpus`.
import { basename } from "node:path";
import type { Rootfs } from "../../inject/rootfs.js";
import type { Pairs } from "../../policy/request/sources.js";
import type { OciConfig, OciHook } from "./documents.js";

const NVIDIA_MAJOR = 195;
const FIRST_CONTROL_MINOR = 254; // nvidia-modeset, then nvidiactl
const GPU_NODE = /^\/dev\/nvidia\d+$/;
const DEVICE_LIST_DIR = "/var/run/nvidia-container-devices/";

/** From the device nodes in the config, and those that earlier hooks put in /dev. */
export function presentGpus(config: OciConfig, rootfs: Rootfs): string[] {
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
  return [...new Set([...listed, ...made])].filter((name) => GPU_NODE.test(name));
}

/** A privileged container has every device, and is no GPU container unless it got the driver too. */
export function hasGpusByAccident({ linux, mounts, hooks }: OciConfig): boolean {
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

/** The GPUs that one of NVIDIA's hooks will add after ours has run. */
export function awaitedGpus(config: OciConfig, environment: Pairs): string[] {
  const hooks = [...(config.hooks?.prestart ?? []), ...(config.hooks?.createRuntime ?? [])];
  return hooks.slice(hooks.findIndex(isOurs) + 1).flatMap(({ path, args }) => {
    if (/^nvidia-container-(runtime-hook|toolkit)/.test(basename(path))) {
      return toolkitDevices(config, environment);
    }
    // `ctr --gpus` and nerdctl call the toolkit's helper themselves.
    const words = [path, ...(args ?? [])];
    if (!words.some((word) => basename(word) === "nvidia-container-cli")) return [];
    return splitList(words.flatMap((word) => /^--device=(.*)/.exec(word)?.[1] ?? []));
  });
}

function isOurs({ path, args }: OciHook): boolean {
  return basename(path).startsWith("gpuslice") || / hook prestart$/.test((args ?? []).join(" "));
}

/**
 * Follows the toolkit's own order of sources. Its settings can turn some off; a GPU that this
 * misses is one on which the limiter refuses all memory.
 */
function toolkitDevices(config: OciConfig, environment: Pairs): string[] {
  const mounted = (config.mounts ?? [])
    .filter(
      ({ source, destination }) =>
        source === "/dev/null" && destination.startsWith(DEVICE_LIST_DIR),
    )
    .map(({ destination }) => destination.slice(DEVICE_LIST_DIR.length))
    .filter((name) => !name.includes("/"));
  if (mounted.length > 0) return splitList(mounted);

  const swarm = Object.keys(environment).filter((key) => /^DOCKER_RESOURCE_.*GPU/.test(key));
  if (swarm.length > 0) return splitList(swarm.map((key) => environment[key] ?? ""));

  const isOldImage = environment.CUDA_VERSION && !environment.NVIDIA_REQUIRE_CUDA;
  return splitList([environment.NVIDIA_VISIBLE_DEVICES ?? (isOldImage ? "all" : "")]);
}

function splitList(lists: readonly string[]): string[] {
  const names = lists.flatMap((list) => list.split(",")).map((name) => name.trim());
  if (names.includes("void") || names.includes("none")) return [];
  return [...new Set(names)].filter((name) => name !== "");
}
