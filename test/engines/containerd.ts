/** A containerd of the test's own, on a simulated host, set up by `gpuslice install containerd`. */
import { CONTAINERS, GPUSLICE, type Host, program, until } from "../support/index.js";
import {
  annotationFlags,
  cgroupParent,
  CONTROL_FILES,
  deviceOf,
  type Engine,
  IMAGE,
  installRelease,
  makeImage,
  newName,
  PREFIX,
  startDaemon,
  unpacked,
} from "./engine.js";

export const CTR = ["ctr", "--namespace=k8s.io"];
export const execIn = (id) => [...CTR, "task", "exec", `--exec-id=${newName()}`, id];
export const containerdNeeds = (release) => [...CONTAINERS, program(unpacked(release))];

// Not every machine lets containerd lower the OOM score of a pod's sandbox.
const CONFIGS = {
  1: `[plugins.cri]
sandbox_image = "${IMAGE}"
restrict_oom_score_adj = true
cni.bin_dir = "/run/cni"`,
  2: `version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "${IMAGE}"
restrict_oom_score_adj = true
cni.bin_dir = "/run/cni"`,
  3: `version = 3
[plugins."io.containerd.cri.v1.images".pinned_images]
sandbox = "${IMAGE}"
[plugins."io.containerd.cri.v1.runtime"]
restrict_oom_score_adj = true
cni.bin_dirs = ["/run/cni"]`,
};

/** Returns the cgroup for its containers. */
export async function startContainerd(
  host: Host,
  release: string,
  version: number,
  installer = GPUSLICE,
): Promise<string> {
  await installRelease(host, release);
  const cgroup = cgroupParent(host);
  host.write("/etc/containerd/config.toml", CONFIGS[version]);
  await host.must([installer, "install", "containerd"]);
  const daemon = await startDaemon(host, ["containerd"], [...CTR, "version"]);
  host.defer(daemon.stop);
  await host.must([...CTR, "image", "import", makeImage(host)]);
  await until("CRI to know the image", async () =>
    (await host.must([...CTR, "image", "list"])).includes("io.cri-containerd.image=managed"),
  );
  return cgroup;
}

function deviceFlags(host: Host): string[] {
  const bind = (file) => `--mount=type=bind,src=${file},dst=${file},options=rbind`;
  return [`--device=${deviceOf(host)}`, ...CONTROL_FILES.map(bind)];
}

export function ctr(host: Host, cgroup: string, gpu = deviceFlags(host), image = IMAGE): Engine {
  const killTask = (name) => host.run([...CTR, "task", "delete", "--force", name]);
  return {
    host,
    start: (name, job) =>
      host.run([
        ...[...CTR, "run", "--detach", "--null-io", `--cgroup=${cgroup}/${name}`],
        `--runc-binary=${PREFIX}/containerd/gpuslice-runtime`,
        ...[...(job.gpu === false ? [] : gpu), ...annotationFlags(job), image, name],
      ]),
    exec: execIn,
    async restart(name) {
      await killTask(name);
      await host.must([...CTR, "task", "start", "--detach", "--null-io", name]);
    },
    async remove(name) {
      await killTask(name);
      await host.run([...CTR, "container", "delete", name]);
    },
  };
}
