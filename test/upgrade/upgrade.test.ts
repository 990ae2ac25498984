// Slices that the earlier build started, after this build has replaced its executable.
import { expect, test } from "vitest";
import {
  Container,
  CONTAINERS,
  describeWith,
  EARLIER,
  earlierBuild,
  GiB,
  GPUSLICE,
  HOST,
  OUT_OF_MEMORY,
  testHost,
  until,
} from "../support/index.js";
import {
  expectRefusal,
  expectTwoGib,
  ps,
  steady,
  timingOf,
  traces,
} from "../support/slice-checks.js";
import { INSTALLED, tracesOfSlices } from "./installed.js";

/** A container with a process that holds 1 GiB and a context, from before the upgrade. */
async function upgraded() {
  const host = await testHost({ gpus: 1 });
  await host.must(["install", EARLIER, INSTALLED]);
  const request = { memory: "2g", compute: "30" };
  const container = await Container.start(host, { request, executable: INSTALLED });
  const client = await container.client();
  await client.must("context", "alloc 1g");
  const before = await ps(host, [INSTALLED]);
  await host.must(["install", GPUSLICE, INSTALLED]);
  return { host, container, client, before };
}

describeWith([...CONTAINERS, earlierBuild], "after an upgrade, a running container", () => {
  test("stays limited, in its old processes and its new ones", async () => {
    const { container, client } = await upgraded();
    expect((await client.ask("alloc 1g")).status).toBe(OUT_OF_MEMORY);
    await client.end();
    await expectTwoGib(await container.client());
  });

  test("is listed as before", async () => {
    const { host, container, before } = await upgraded();
    expect(before).toMatchObject([{ name: container.id, gpus: [{ limitBytes: 2 * GiB }] }]);
    expect(await ps(host)).toMatchObject(steady(before));
  });

  test("follows a resize", async () => {
    const { host, container, client } = await upgraded();
    await host.must([INSTALLED, "update", container.id, "--memory=8g", "--compute=10"]);
    await client.must("alloc 6g");
    expect((await client.ask("alloc 1g")).status).toBe(OUT_OF_MEMORY);
    expect(timingOf(container)[1]).toBe(10);
    await client.must("hog");
    await until("a pause", async () => (await ps(host))[0].gpus[0].throttledSeconds > 0);
  });

  test("keeps its part of the GPU from new slices, and leaves nothing when it ends", async () => {
    const { host, container } = await upgraded();
    await expectRefusal(host, { request: { memory: "78g" } }, /is free/);
    const neighbour = await Container.start(host, { request: { compute: "50" } });
    expect([container, neighbour].map(timingOf)).toMatchObject([
      [0, 30, expect.any(Number)],
      [30, 50, expect.any(Number)],
    ]);
    await Promise.all([container.remove(), neighbour.remove()]);
    expect(await tracesOfSlices(host)).toEqual([]);
  });
});

/** A root `gpuslice run` whose command holds 1 GiB and a context, from before the upgrade. */
async function upgradedRun() {
  const host = await testHost({ gpus: 1 });
  await host.must(["install", EARLIER, INSTALLED]);
  const limits = ["--memory=2g", "--compute=30"];
  const client = await host.client({}, [INSTALLED, "run", "--name=job", ...limits, "--"]);
  await client.must("context", "alloc 1g");
  const before = await ps(host, [INSTALLED]);
  await host.must(["install", GPUSLICE, INSTALLED]);
  return { host, client, before };
}

describeWith([...HOST, earlierBuild], "after an upgrade, a command under root's `run`", () => {
  test("stays limited, also in a program that it starts later", async () => {
    const { client } = await upgradedRun();
    expect((await client.ask("alloc 1g")).status).toBe(OUT_OF_MEMORY);
    await client.must("exec");
    await expectTwoGib(client);
  });

  test("is listed as before", async () => {
    const { host, before } = await upgradedRun();
    expect(before).toMatchObject([{ name: "job", engine: "run", gpus: [{ limitBytes: 2 * GiB }] }]);
    expect(await ps(host)).toMatchObject(steady(before));
  });

  test("follows a resize", async () => {
    const { host, client } = await upgradedRun();
    await host.must([INSTALLED, "update", "job", "--memory=8g", "--weight=300"]);
    await client.must("alloc 6g");
    expect((await client.ask("alloc 1g")).status).toBe(OUT_OF_MEMORY);
    expect(await ps(host)).toMatchObject([{ gpus: [{ limitBytes: 8 * GiB, weight: 300 }] }]);
  });

  test("keeps its part of the GPU until it ends, and is then released", async () => {
    const { host, client, before } = await upgradedRun();
    const runOnWholeGpu = () => host.run([INSTALLED, "run", "--memory=100%", "--", "true"]);
    const tracesOfJob = async () =>
      (await traces(host)).filter((trace) => trace.includes(before[0].key));
    expect((await runOnWholeGpu()).stderr).toContain("job holds 2 GiB");
    expect(await tracesOfJob()).not.toEqual([]);

    await client.end();
    expect(await ps(host)).toEqual([]);
    expect((await runOnWholeGpu()).code).toBe(0);
    expect(await tracesOfJob()).toEqual([]);
  });
});
