import { beforeAll, describe } from "vitest";
import {
  CONTAINERS,
  describeWith,
  GPUSLICE,
  type Host,
  outputOf,
  program,
  suiteHost,
  until,
} from "../support/index.js";
import { checkEngine } from "./checks.js";
import { callCri, containerConfig, podConfig } from "./cri.js";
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

const CTR = ["ctr", "--namespace=k8s.io"];
const SOCKET = "/run/containerd/containerd.sock";
const execIn = (id) => [...CTR, "task", "exec", `--exec-id=${newName()}`, id];

// Each keeps containerd from writing to /opt, and from lowering the OOM score of a pod's sandbox,
// which not every machine allows.
const CONFIGS = {
  1: `[plugins.opt]\npath = "/run/opt"
[plugins.cri]\nsandbox_image = "${IMAGE}"\nrestrict_oom_score_adj = true\n`,
  2: `version = 2\n[plugins."io.containerd.internal.v1.opt"]\npath = "/run/opt"
[plugins."io.containerd.grpc.v1.cri"]\nsandbox_image = "${IMAGE}"\nrestrict_oom_score_adj = true
cni.bin_dir = "/run/cni"\n`,
  3: `version = 3\n[plugins."io.containerd.internal.v1.opt"]\npath = "/run/opt"
[plugins."io.containerd.cri.v1.images".pinned_images]\nsandbox = "${IMAGE}"
[plugins."io.containerd.cri.v1.runtime"]\nrestrict_oom_score_adj = true\ncni.bin_dirs = ["/run/cni"]\n`,
};

function ctr(host: Host, cgroup: string): Engine {
  const killTask = (name) => host.run([...CTR, "task", "delete", "--force", name]);
  const gpu = CONTROL_FILES.map(
    (file) => `--mount=type=bind,src=${file},dst=${file},options=rbind`,
  );
  return {
    host,
    start: (name, job) =>
      host.run([
        ...[...CTR, "run", "--detach", "--null-io", `--cgroup=${cgroup}/${name}`],
        `--runc-binary=${PREFIX}/containerd/gpuslice-runtime`,
        ...(job.gpu === false ? [] : [`--device=${deviceOf(host)}`, ...gpu]),
        ...[...annotationFlags(job), IMAGE, name],
      ]),
    exec: execIn,
    restart: (name) =>
      killTask(name).then(() =>
        host.must([...CTR, "task", "start", "--detach", "--null-io", name]),
      ),
    remove: (name) => killTask(name).then(() => host.run([...CTR, "container", "delete", name])),
  };
}

/** The default handler, with the request on the pod or on the container. */
function cri(host: Host, cgroup: string, requestOn: "pod" | "container"): Engine {
  const call = (method, request) => callCri(host.path(SOCKET), method, request);
  const pods = new Map();

  async function startContainer(pod) {
    pod.container = await call("CreateContainer", {
      1: pod.id,
      2: pod.containerConfig,
      3: pod.config,
    });
    await call("StartContainer", { 1: pod.container });
  }

  return {
    host,
    async start(name, { request = {}, gpu = true }) {
      const asked = Object.fromEntries(
        Object.entries(request).map(([key, value]) => [`gpuslice.${key}`, value]),
      );
      const annotations = { pod: {}, container: {}, [requestOn]: asked };
      const config = podConfig({ name, cgroup, annotations: annotations.pod });
      pods.set(name, {
        id: await call("RunPodSandbox", { 1: config }),
        config,
        containerConfig: containerConfig({
          name,
          image: IMAGE,
          annotations: annotations.container,
          files: gpu ? CONTROL_FILES : [],
          devices: gpu ? [deviceOf(host)] : [],
        }),
      });
      const stderr = await startContainer(pods.get(name)).then(
        () => "",
        (error) => error.message,
      );
      return { code: stderr ? 1 : 0, signal: null, stdout: "", stderr };
    },
    exec: (name) => execIn(pods.get(name).container),
    async restart(name) {
      await call("RemoveContainer", { 1: pods.get(name).container });
      await startContainer(pods.get(name));
    },
    async remove(name) {
      if (pods.has(name)) await call("RemovePodSandbox", { 1: pods.get(name).id });
    },
  };
}

for (const [title, release, version, requestOn] of [
  ["containerd 1.6, config version 1", "docker-20", 1, "container"],
  ["containerd 1.7, config version 2", "docker-26", 2, "pod"],
  ["containerd 2, config version 3", "containerd-2", 3, "container"],
] as const) {
  describeWith([...CONTAINERS, program(unpacked(release))], title, () => {
    const host = suiteHost();
    let cgroup;
    beforeAll(async () => {
      installRelease(host(), release);
      cgroup = cgroupParent(host());
      host().write("/etc/containerd/config.toml", CONFIGS[version]);
      await host().must([GPUSLICE, "install", "containerd"]);
      const daemon = await startDaemon(host(), ["containerd"], [...CTR, "version"]);
      host().defer(daemon.stop);
      outputOf(await host().run([...CTR, "image", "import", makeImage(host())]), "import");
      await until("CRI to know the image", async () =>
        (await host().must([...CTR, "image", "list"])).includes("io.cri-containerd.image=managed"),
      );
    });

    describe(`CRI, asked on the ${requestOn}`, () =>
      checkEngine(() => cri(host(), cgroup, requestOn)));
    if (version > 1) describe("ctr", () => checkEngine(() => ctr(host(), cgroup)));
  });
}
