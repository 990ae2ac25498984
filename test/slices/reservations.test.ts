// Which GPUs are reserved, which containers are refused, and whether the reason given is the true one.
import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import {
  bind,
  Container,
  CONTAINERS,
  describeWith,
  GiB,
  gpuRule,
  makePrivileged,
  type Spec,
  testHost,
} from "../support/index.js";
import { configure, expectRefusal, ps } from "../support/slice-checks.js";

const indexes = async (host) => (await ps(host)).map(({ gpus }) => gpus.map(({ index }) => index));

describeWith(CONTAINERS, "a slice's GPUs", () => {
  test("are those that its device cgroup allows, among all the nodes that it sees", async () => {
    const host = await testHost();
    const allowing = (index: number) => (spec: Spec) => {
      spec.mounts.push(...host.gpus.map(({ minor }) => bind(`/dev/nvidia${minor}`)));
      const only = gpuRule(host.gpu(index).minor);
      spec.linux.resources = { devices: [{ allow: false, access: "rwm" }, only] };
    };
    for (const index of [1, 3]) {
      await Container.start(host, { request: { memory: "60g" }, gpus: [], edit: allowing(index) });
    }
    expect(await indexes(host)).toEqual([[1], [3]]);
  });

  test("leave out one whose node is covered", async () => {
    const host = await testHost();
    const edit = (spec: Spec) =>
      spec.mounts.push(bind("/dev/null", `/dev/nvidia${host.gpu(2).minor}`));
    await Container.start(host, { request: { memory: "2g" }, gpus: [0, 2], edit });
    expect(await indexes(host)).toEqual([[0]]);
  });

  test("are all of them in a privileged container, and a refusal says so", async () => {
    const host = await testHost();
    const privileged = { request: { memory: "60g" }, gpus: [0, 1, 2, 3], edit: makePrivileged };
    await Container.start(host, privileged);
    expect(await indexes(host)).toEqual([[0, 1, 2, 3]]);
    await expectRefusal(
      host,
      privileged,
      /is privileged, so it can open 4 GPUs.*cannot reserve 60 GiB/,
    );
  });
});

describeWith(CONTAINERS, "a refusal", () => {
  test("of several GPUs names those of them that have room, with every size in one unit", async () => {
    const host = await testHost({ gpus: 3 });
    const { id } = await Container.start(host, { request: { memory: "70g" }, gpus: [1] });
    const { stderr } = await Container.run(host, { request: { memory: "20g" }, gpus: [0, 1, 2] });
    expect(stderr).toContain(
      `9.17 GiB of 79.17 GiB is free (${id} holds 70 GiB); request less or stop one of those slices, ` +
        "or use only GPUs that have room: GPU 0 (79.17 GiB and 100% free), GPU 2 (",
    );
    expect(stderr).not.toContain("MiB");
  });

  test("for want of a GPU names our own variable, and never comes of another tool's", async () => {
    const host = await testHost();
    const build = { gpus: [], args: ["true"] };
    for (const env of [
      { CUDA_DEVICE_MEMORY_LIMIT: "1g" },
      { CUDA_DEVICE_SM_LIMIT_0: "half" },
      { NVIDIA_GPU_MEMORY_LIMIT: "1024" },
    ]) {
      expect(await Container.run(host, { ...build, env })).toMatchObject({ code: 0, stderr: "" });
    }
    const own = { ...build, request: {}, env: { GPUSLICE_MEMORY: "1g" } };
    await expectRefusal(host, own, /\(GPUSLICE_MEMORY\), but has no GPU/);
  });
});

describeWith(CONTAINERS, "the source of each setting", () => {
  test("is in inspect and in the log, and follows an update", async () => {
    const host = await testHost();
    configure(host, { default: { weight: 50 } });
    const env = { GPUSLICE_MEMORY_0: "40g", GPUSLICE_MEMORY: "2g" };
    const { id } = await Container.start(host, { request: { compute: "30" }, env });
    const sources = {
      memorySource: "GPUSLICE_MEMORY_0",
      computeSource: "gpuslice.compute",
      weightSource: "default.weight",
    };
    const shown = (await host.gpuslice("inspect", id)).stdout;
    expect(shown).toMatch(/memory limit +40 GiB \(from GPUSLICE_MEMORY_0\)/);
    expect(shown).toMatch(/weight +50 \(from default.weight\)/);
    const logged = JSON.parse(readFileSync(host.path("/var/log/gpuslice.log"), "utf8"));
    expect(logged.gpus).toMatchObject([{ memoryBytes: 40 * GiB, ...sources }]);

    await host.gpuslice("update", id, "--memory", "3g");
    expect((await ps(host))[0]?.gpus).toMatchObject([{ ...sources, memorySource: "--memory" }]);
  });
});
