import { mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import {
  bind,
  Container,
  type ContainerOptions,
  CONTAINERS,
  CONTEXT_BYTES,
  describeWith,
  GiB,
  makeBundle,
  makePrivileged,
  MiB,
  program,
  type Spec,
  testHost,
} from "../support/index.js";
import {
  configure,
  expectRefusal,
  expectTwoGib,
  ps,
  startLimited,
  timingOf,
  traces,
  TWO_GIB,
} from "../support/slice-checks.js";
import { logOf } from "../agent/agent.js";

for (const runtime of ["runc", "crun"]) {
  describeWith([...CONTAINERS, program(runtime)], `the hook under ${runtime}`, () => {
    test("limits a container, again after a restart, and leaves nothing", async () => {
      const host = await testHost();
      const container = await startLimited(host, { runtime });
      await container.remove();
      expect(await traces(host)).toEqual([]);

      await container.start();
      expect(await ps(host)).toMatchObject([{ gpus: [{ peakBytes: 0, refusals: 0 }] }]);
      await expectTwoGib(await container.client());
    });

    test("works as a createRuntime hook, and when it is listed twice", async () => {
      const host = await testHost();
      for (const keepsPrestart of [false, true]) {
        const edit = ({ hooks }: Spec) => {
          hooks.createRuntime = hooks.prestart ?? [];
          if (!keepsPrestart) hooks.prestart = [];
        };
        await startLimited(host, { runtime, edit });
      }
      expect(await ps(host)).toHaveLength(2);
    });

    test("gives the reason for each refusal", async () => {
      const host = await testHost();
      const refuses = (options: ContainerOptions, reason: RegExp) =>
        expectRefusal(host, { runtime, ...options }, reason);
      await refuses({ request: { memory: "2048" } }, /has no unit; write 2048m/);
      await refuses({ request: { memroy: "2g" } }, /did you mean gpuslice\.memory/);
      await refuses({ request: {}, env: { GPUSLICE_COMPUTE: "0" } }, /out of range/);
      await refuses({ gpus: [] }, /has no GPU; give it one/);
      await refuses({ request: { "memory.1": "2g" } }, /names GPU 1/);
      await refuses({ request: { memory: "90g" } }, /has 79\.17 GiB for slices/);

      const { id } = await Container.start(host, { runtime, request: { memory: "78g" } });
      await refuses({}, new RegExp(`${id} holds 78 GiB.*has room: GPU 1 `));

      await host.driver.setMode(1, { mig: true });
      await refuses({ gpus: [1] }, /GPU 1 .* is in MIG mode/);
      await host.driver.set({ version: "525.147.05" });
      await refuses({ gpus: [2] }, /525\.147\.05 is too old.*535/);
      configure(host, { nvmlLibrary: "/nonexistent/libnvidia-ml.so.1" });
      await refuses({ gpus: [2] }, /cannot load the NVIDIA driver's/);
    });

    test("writes only the reason to the runtime's JSON log", async () => {
      const host = await testHost();
      const container = new Container(host, { runtime, request: { weight: "heavy" } });
      const { dir, id } = container.bundle;
      await container.runtime("--log", `${dir}/log`, "--log-format=json", "run", "-b", dir, id);
      expect(JSON.parse(readFileSync(`${dir}/log`, "utf8"))).toMatchObject({
        level: "error",
        msg: expect.stringMatching(/^gpuslice: gpuslice\.weight="heavy" is not a number/) as string,
      });
    });
  });
}

describeWith(CONTAINERS, "the hook", () => {
  test("does not touch a container with no request", async () => {
    const host = await testHost();
    const container = await Container.start(host);
    expect(readdirSync(`${container.bundle.rootfs}/etc`).sort()).toEqual(["group", "passwd"]);
    const { total } = await (await container.client()).must("context", "meminfo");
    expect(total).toBe(host.gpu().usableBytes);
    expect(await traces(host)).toEqual([]);
  });

  test("records the container, and ps shows its use by both PIDs", async () => {
    const host = await testHost();
    const request = { ...TWO_GIB, "memory.1": "3g", compute: "40" };
    const annotations = { "nerdctl/name": "web\x1b[2J" };
    const container = await Container.start(host, { request, annotations, gpus: [3, 1] });
    const client = await container.client({ env: { CUDA_VISIBLE_DEVICES: host.gpu(1).uuid } });
    await client.must("context");
    await client.must(`free ${(await client.must("alloc 1g")).id}`);
    await client.ask("alloc 2g");

    const usedBytes = expect.closeTo(CONTEXT_BYTES, -7) as number;
    const { pid, hostPid } = client;
    expect(await ps(host)).toMatchObject([
      {
        ...{ id: container.id, name: "web\x1b[2J", engine: "containerd", hostPid: container.pid },
        pidNamespace: statSync(`/proc/${container.pid}/ns/pid`).ino,
        cgroup: container.bundle.spec.linux.cgroupsPath,
        gpus: [
          {
            ...{ uuid: host.gpu(1).uuid, limitBytes: 2 * GiB, computePercent: 40, refusals: 1 },
            ...{ usedBytes, peakBytes: expect.closeTo(CONTEXT_BYTES + GiB, -7) as number },
            processes: [{ pid, hostPid, name: "gpu-client", usedBytes }],
          },
          { uuid: host.gpu(3).uuid, limitBytes: 3 * GiB, usedBytes: 0, processes: [] },
        ],
      },
    ]);
    expect((await host.gpuslice("ps")).stdout).toMatch(
      new RegExp(
        `^web\\\\x1b\\[2J +- +1 +2 GiB +5\\d\\d MiB .* 40% +100 .* ${hostPid}:${pid}$`,
        "m",
      ),
    );
    expect(logOf(host).at(-1)).toMatchObject({ msg: "admitted", name: "web\x1b[2J" });

    await client.kill();
    expect((await ps(host))[0]?.gpus[0]).toMatchObject({ usedBytes: 0, processes: [] });
  });

  test("finds the name that Docker keeps", async () => {
    const host = await testHost();
    const id = "c".repeat(64);
    const store = `${host.dir}/containers/${id}`;
    mkdirSync(store, { recursive: true });
    writeFileSync(`${store}/config.v2.json`, '{"Name":"/trainer"}');
    writeFileSync(`${store}/hostname`, "");
    const edit = (spec: Spec) => spec.mounts.push(bind(`${store}/hostname`, "/etc/hostname"));
    const { dir } = makeBundle(host, { request: TWO_GIB, edit });
    host.defer(() => host.run(["runc", "delete", "--force", id]));
    await host.must(["sh", "-c", `runc create -b ${dir} ${id} </dev/null >/dev/null 2>&1`]);
    expect(await ps(host)).toMatchObject([{ id, engine: "docker", name: "trainer" }]);
  });

  test("takes the card's nominal size for all that is usable", async () => {
    const host = await testHost();
    const container = await Container.start(host, { request: { memory: "81559m" } });
    expect((await (await container.client()).must("context", "meminfo")).total).toBe(81_079 * MiB);
  });

  test("repacks windows and time slices as slices come and go", async () => {
    const host = await testHost();
    const first = await Container.start(host, { request: { compute: "30" } });
    const second = await Container.start(host, { request: { compute: "50" } });
    expect(timingOf(second)).toEqual([30, 50, 2048]);
    await expectRefusal(host, { request: { compute: "21" } }, /20% of 100% is free/);

    await first.remove();
    const third = await Container.start(host, { request: { compute: "50", weight: "800" } });
    expect([second, third].map(timingOf)).toEqual([
      [0, 50, 1024],
      [50, 50, 8192],
    ]);
  });

  test("applies the host's policy", async () => {
    const host = await testHost();
    configure(host, { default: TWO_GIB, maximum: { memory: "4g" }, readEnvironment: false });
    await startLimited(host, { request: {}, env: { GPUSLICE_MEMORY: "4g" } });
    await expectRefusal(host, { request: { memory: "5g" } }, /over this host's maximum of 4 GiB/);
    const edit = (_: Spec, rootfs: string) => mkdirSync(`${rootfs}/etc/ld.so.preload`);
    await expectRefusal(host, { request: {}, edit }, /gives every GPU container a slice, but/);
    await host.driver.setMode(1, { mig: true });
    await Container.start(host, { gpus: [1] });
    await Container.start(host, { gpus: [] });
    await Container.start(host, { edit: makePrivileged });
    expect(await ps(host)).toHaveLength(1);
  });

  test("does not take a broken link for having no configuration", async () => {
    const host = await testHost();
    await host.must([
      "sh",
      "-ec",
      "mkdir -p /etc/gpuslice; ln -sf /gone /etc/gpuslice/config.json",
    ]);
    await expectRefusal(host, { request: {} }, /cannot read the configuration in/);
  });

  test("lets a broken configuration stop only containers with a GPU", async () => {
    const host = await testHost();
    host.write("/etc/gpuslice/config.json", '{\n"defualt": {}}');
    await expectRefusal(host, { request: {} }, /line 2: unknown key .*did you mean/);
    expect(await Container.run(host, { gpus: [], args: ["true"] })).toMatchObject({
      code: 0,
      stderr: "",
    });
  });
});
