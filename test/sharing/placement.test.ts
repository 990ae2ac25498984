import { expect, test } from "vitest";
import {
  cgroupV1,
  Container,
  CONTAINERS,
  describeWith,
  GiB,
  gpuRule,
  GPUSLICE,
  program,
  type Spec,
  testHost,
} from "../support/index.js";
import { configure, injectIntoHook, ps } from "../support/slice-checks.js";
import { ALL, gpusInside, useCgroupV2 } from "./checks.js";

const AUTO = { gpus: "auto", memory: "50g" };
const rules =
  (...devices: object[]) =>
  (spec: Spec) =>
    (spec.linux.resources = { devices });
const NOTHING = { allow: false, access: "rwm" };
const CGROUPS = {
  "lists its GPUs": rules(NOTHING, ...ALL.map(gpuRule)),
  "allows every device": rules({ allow: true, access: "rwm" }),
  "allows every GPU by a wildcard": rules(NOTHING, gpuRule()),
};

describeWith(
  [...CONTAINERS, cgroupV1, program("strace")],
  "a container that leaves the choice to gpuslice",
  () => {
    const cases = [1, 2].flatMap((version) =>
      Object.keys(CGROUPS).map((kind) => [version, kind] as const),
    );
    test.each(cases)("has only the chosen GPU, if its v%i cgroup %s", async (version, kind) => {
      const host = await testHost();
      if (version === 2) await useCgroupV2(host);
      await Container.start(host, { request: { memory: "50g" }, gpus: [0] });
      const container = await Container.start(host, {
        request: AUTO,
        gpus: ALL,
        edit: CGROUPS[kind],
      });
      expect((await ps(host))[1]?.gpus).toMatchObject([{ index: 1, limitBytes: 50 * GiB }]);
      expect(await gpusInside(container)).toEqual([host.gpu(1).uuid]);
      expect(await container.must(["nvidia-smi", "-L"])).toMatch(/^GPU 0: .*\n$/);
      expect((await (await container.client()).must("context", "meminfo")).total).toBe(50 * GiB);

      const nodes = await container.must(["sh", "-c", "ls -l /dev/nvidia[0-9] | grep -c 195,"]);
      expect(Number(nodes)).toBe(version === 1 && kind.includes("wildcard") ? 1 : 4); // covered, or denied
      await host.must(["runc", "update", "--resources", "-", container.id], { input: "{}" });
      expect(await gpusInside(container)).toEqual([host.gpu(1).uuid]);
    });

    test("has the others covered where the kernel refuses a device filter", async () => {
      const host = await testHost();
      await useCgroupV2(host);
      const edit = (spec: Spec) => injectIntoHook(spec, "bpf:error=EPERM");
      const container = await Container.start(host, {
        request: { gpus: "device=2,3" },
        gpus: ALL,
        edit,
      });
      expect((await gpusInside(container)).sort()).toEqual([host.gpu(2).uuid, host.gpu(3).uuid]);
    });

    test("is not put on a GPU in MIG mode, or on one that a process outside any slice fills", async () => {
      const host = await testHost();
      await host.driver.setMode(0, { mig: true });
      await (
        await host.client({ env: { CUDA_VISIBLE_DEVICES: host.gpu(1).uuid } })
      ).must("context", "alloc 40g");
      configure(host, { default: { gpus: "auto" } });
      const container = await Container.start(host, { request: { memory: "50g" }, gpus: ALL });
      expect(await gpusInside(container)).toEqual([host.gpu(2).uuid]);
    });

    test("and so can a command", async () => {
      const host = await testHost();
      await Container.start(host, { request: { memory: "50g" }, gpus: [0] });
      const run = [GPUSLICE, "run", "--gpus", "auto", "--memory", "50g", "--"];
      const client = await host.client({}, run);
      expect(await client.must("device")).toMatchObject({ count: 1, uuid: host.gpu(1).uuid });
      expect((await ps(host))[1]).toMatchObject({ user: "root", gpus: [{ index: 1 }] });
    });
  },
);
