// GPUSLICE_TEST_EARLIER names the executable to upgrade from. Without it, this build replaces itself.
import { resolve } from "node:path";
import { expect, test } from "vitest";
import {
  Container,
  CONTAINERS,
  describeWith,
  GiB,
  GPUSLICE,
  OUT_OF_MEMORY,
  testHost,
  until,
} from "../support/index.js";
import { expectRefusal, expectTwoGib, ps, timingOf, traces } from "./checks.js";

const EARLIER = resolve(process.env.GPUSLICE_TEST_EARLIER ?? GPUSLICE);
const INSTALLED = "/usr/bin/gpuslice";

function useInstalled(spec) {
  for (const hook of [...spec.hooks.prestart, ...spec.hooks.poststop]) hook.path = INSTALLED;
}

/** Without the figures that change by themselves. */
const steady = (listing: object) =>
  JSON.parse(JSON.stringify(listing), (key, value) =>
    /^utilization|Seconds$/.test(key) ? undefined : value,
  );

/** A container with a process that holds 1 GiB and a context, from before the upgrade. */
async function upgraded() {
  const host = await testHost({ gpus: 1 });
  await host.must(["install", EARLIER, INSTALLED]);
  const request = { memory: "2g", compute: "30" };
  const container = await Container.start(host, { request, edit: useInstalled });
  const client = await container.client();
  await client.must("context", "alloc 1g");
  const before = await ps(host, [INSTALLED]);
  await host.must(["install", GPUSLICE, INSTALLED]);
  return { host, container, client, before };
}

describeWith(CONTAINERS, "after an upgrade, a running container", () => {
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
    expect(await traces(host)).toEqual([]);
  });
});
