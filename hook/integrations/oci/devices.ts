// Which GPUs a container can open. The hook runs after NVIDIA's, so their device nodes are there.
import { findGpuNodes, NVIDIA_MAJOR } from "../../inject/gpu-nodes.js";
import { withRootfs } from "../../inject/rootfs.js";
import { deniedNodes } from "../../linux/device-cgroup.js";
import type { GivenGpus } from "../../policy/demand.js";
import { type PinningDevice, pinningDeviceAt } from "../../policy/swap-support.js";
import type { OciConfig } from "./documents.js";

const INFINIBAND_MAJOR = 231;

/** `rootfs` is where the process's mount namespace has the container's root file system. */
export function gpusOf(config: OciConfig, pid: number, rootfs: string): GivenGpus {
  const listed = (config.linux?.devices ?? []).filter(({ major }) => major === NVIDIA_MAJOR);
  const nodes = withRootfs(pid, rootfs, (inside) =>
    findGpuNodes(
      inside,
      listed.map(({ path }) => path),
    ),
  );
  const visible = [...new Set(nodes.map(({ minor }) => `/dev/nvidia${minor}`))];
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

/** NVIDIA's hook adds such nodes without listing them, and an engine can give them any name. */
export function pinningDeviceOf(
  { linux, mounts }: OciConfig,
  pid: number,
  rootfs: string,
): PinningDevice | undefined {
  const devices = linux?.devices ?? [];
  if (devices.some(({ type, major }) => type === "c" && major === INFINIBAND_MAJOR))
    return "/dev/infiniband";
  const nodes = withRootfs(pid, rootfs, (inside) => inside.list(inside.resolve("/dev")));
  return [
    ...nodes.map((name) => `/dev/${name}`),
    ...devices.map(({ path }) => path),
    ...(mounts ?? []).map(({ source = "" }) => source),
  ]
    .map(pinningDeviceAt)
    .find(Boolean);
}
