import { beforeAll, describe } from "vitest";
import { describeWith, type Host, suiteHost } from "../support/index.js";
import { checkEngine } from "./checks.js";
import { containerdNeeds, ctr, execIn, startContainerd } from "./containerd.js";
import { callCri, containerConfig, podConfig } from "./cri.js";
import { CONTROL_FILES, deviceOf, type Engine, IMAGE } from "./engine.js";

const SOCKET = "/run/containerd/containerd.sock";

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
  describeWith(containerdNeeds(release), title, () => {
    const host = suiteHost();
    let cgroup;
    beforeAll(async () => void (cgroup = await startContainerd(host(), release, version)));

    describe(`CRI, asked on the ${requestOn}`, () =>
      checkEngine(() => cri(host(), cgroup, requestOn)));
    describe("ctr", () => checkEngine(() => ctr(host(), cgroup)));
  });
}
