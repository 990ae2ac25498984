// Beside the fake of NVIDIA's container toolkit in toolkit/. The image has no driver files.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import {
  DEFAULT_SETTINGS,
  cgroupV1,
  describeWith,
  GPUSLICE,
  H100,
  type Host,
  LIBRARIES,
  makeRootfs,
  suiteHost,
  testHost,
} from "../support/index.js";
import { expectLimited, started } from "./checks.js";
import { containerdNeeds, CTR, ctr, startContainerd } from "./containerd.js";
import { Docker, dockerLike, dockerNeeds } from "./docker.js";
import {
  annotationFlags,
  clientIn,
  CONTROL_FILES,
  deviceOf,
  type Engine,
  makeImage,
} from "./engine.js";
import { podmanNeeds, setUpPodman } from "./podman.js";

const FAKES = join(import.meta.dirname, "toolkit");
const BARE_IMAGE = "localhost/bare:latest";
const CDI_DEVICE = "--device=nvidia.com/gpu=0";
const VISIBLE = "--env=NVIDIA_VISIBLE_DEVICES=0";
const NVIDIA_RUNTIME = { runtimes: { nvidia: { path: "nvidia-container-runtime" } } };

const bareImage = (host) =>
  makeImage(host, (dir) => makeRootfs(dir, { driverFiles: false }), BARE_IMAGE);

function installToolkit(host: Host, mode: string) {
  const libraries = ["libcuda", "libnvidia-ml"].map(
    (name) => `${LIBRARIES}/${name}.so.${DEFAULT_SETTINGS.version}`,
  );
  const containerEdits = {
    deviceNodes: [{ path: deviceOf(host), type: "c", major: 195, minor: host.gpu(0).minor }],
    mounts: [...libraries, ...CONTROL_FILES].map((path) => ({
      hostPath: path,
      containerPath: path,
      options: ["rbind"],
    })),
    hooks: [
      {
        hookName: "createContainer",
        path: "/usr/bin/nvidia-cdi-hook",
        args: ["nvidia-cdi-hook", "update-ldcache"],
      },
    ],
  };
  const spec = {
    cdiVersion: "0.5.0",
    kind: "nvidia.com/gpu",
    devices: [{ name: "0", containerEdits }],
  };
  host.write("/etc/cdi/nvidia.json", JSON.stringify(spec));
  host.write(
    "/etc/nvidia-container-runtime/config.toml",
    `[nvidia-container-runtime]\nmode = "${mode}"\nruntimes = ["docker-runc", "runc", "crun"]\n`,
  );

  const step = `#!/bin/sh\nexec "${process.execPath}" "${FAKES}/step.mjs" "$@"\n`;
  for (const name of [
    "toolkit-step",
    "nvidia-container-runtime-hook",
    "nvidia-cdi-hook",
    "nvidia-container-cli",
  ]) {
    host.write(`/usr/bin/${name}`, step, 0o755);
  }
  const runtime = readFileSync(join(FAKES, "nvidia-container-runtime.sh"), "utf8");
  host.write("/usr/bin/nvidia-container-runtime", runtime, 0o755);
}

async function expectSlicedOnlyOnRequest(engine: Engine) {
  const name = await started(engine);
  await expectLimited(engine, name);
  await engine.restart(name);
  await expectLimited(engine, name);

  const client = await clientIn(engine, await started(engine, {}));
  expect((await client.must("context", "nvml-memory")).total).toBe(H100.totalBytes);
  await client.end();
}

describeWith([...dockerNeeds(), cgroupV1], "Docker beside NVIDIA's toolkit", () => {
  const GPUS = ["--gpus=device=0"];
  const BY_NAME = ["--runtime=nvidia", VISIBLE];
  const AS_DEFAULT = { ...NVIDIA_RUNTIME, "default-runtime": "nvidia" };

  describe.each(["legacy", "cdi"])("in %s mode", (mode) => {
    describe.each([
      ["below its runtime", NVIDIA_RUNTIME, [], [GPUS, BY_NAME, [CDI_DEVICE]]],
      ["on both sides of its runtime", AS_DEFAULT, [], [GPUS, [VISIBLE]]],
      ["above its runtime", AS_DEFAULT, ["--no-default"], [["--runtime=gpuslice", VISIBLE]]],
    ])("%s", (_, settings, installFlags, ways) => {
      const host = suiteHost();
      let docker;
      beforeAll(async () => {
        installToolkit(host(), mode);
        docker = await Docker.start(host(), { settings: { ...settings, features: { cdi: true } } });
        await docker.install(GPUSLICE, ...installFlags);
        await docker.must("load", "--input", bareImage(host()));
      });

      test.each(ways.map((gpu) => [gpu.join(" "), gpu]))("%s", (_, gpu) =>
        expectSlicedOnlyOnRequest(docker.engine({ gpu, image: BARE_IMAGE })),
      );
    });
  });
});

describeWith(
  [...containerdNeeds("docker-26"), cgroupV1],
  "containerd beside NVIDIA's toolkit",
  () => {
    test("ctr --gpus", async () => {
      const host = await testHost();
      installToolkit(host, "legacy");
      const cgroup = await startContainerd(host, "docker-26", 2);
      await host.must([...CTR, "image", "import", bareImage(host)]);
      await expectSlicedOnlyOnRequest(ctr(host, cgroup, ["--gpus=0"], BARE_IMAGE));
    });
  },
);

describeWith([...podmanNeeds, cgroupV1], "Podman beside NVIDIA's toolkit", () => {
  const host = suiteHost();
  let common;
  beforeAll(async () => {
    installToolkit(host(), "legacy");
    // Its name sorts after ours, so Podman reads it later.
    const hook = { path: "/usr/bin/nvidia-container-runtime-hook", args: ["hook", "prestart"] };
    host().write(
      "/usr/share/containers/oci/hooks.d/zzz-nvidia.json",
      JSON.stringify({ version: "1.0.0", hook, when: { always: true }, stages: ["prestart"] }),
    );
    common = await setUpPodman(host(), bareImage(host()));
  });

  describe.each(["runc", "crun"])("with %s", (runtime) => {
    test.each([CDI_DEVICE, VISIBLE])("%s", (gpu) => {
      const flagsFor = (job) => [...common, ...annotationFlags(job), gpu];
      const cli = ["podman", `--runtime=${runtime}`];
      return expectSlicedOnlyOnRequest(dockerLike(host(), cli, flagsFor, BARE_IMAGE));
    });
  });
});
