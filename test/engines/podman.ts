/** Podman on a simulated host, set up by `gpuslice install podman`. */
import { CONTAINERS, GPUSLICE, type Host, program } from "../support/index.js";
import { cgroupParent, makeImage } from "./engine.js";

export const podmanNeeds = [...CONTAINERS, ...["podman", "conmon", "crun"].map(program)];

const SETTINGS = `[containers]
default_ulimits = []
log_driver = "k8s-file"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
`;

/** Returns the flags that each `podman run` needs. */
export async function setUpPodman(
  host: Host,
  image = makeImage(host),
  installer = GPUSLICE,
): Promise<string[]> {
  host.write("/etc/containers/containers.conf", SETTINGS);
  host.write("/etc/containers/policy.json", '{"default": [{"type": "insecureAcceptAnything"}]}');
  const flags = [`--cgroup-parent=${cgroupParent(host)}`, "--stop-timeout=0"];
  await host.must([installer, "install", "podman"]);
  await host.must(["podman", "load", "--input", image]);
  return flags;
}
