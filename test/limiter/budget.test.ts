// One budget for all of a container's processes, whatever becomes of them.
import { constants } from "node:os";
import { expect, test } from "vitest";
import {
  CONTAINERS,
  type Effect,
  GiB,
  MiB,
  OUT_OF_MEMORY,
  STATUS,
  describeWith,
  until,
} from "../support/index.js";
import { bareClient, gpuStatusOf, testSlice, useSeenBy } from "./slices.js";

describeWith(CONTAINERS, "the processes of a slice", () => {
  test("share its budget, whatever their users", async () => {
    const { container } = await testSlice({ memory: "1000m" });
    const first = await bareClient(container, "alloc 700m");
    const second = await container.client({ user: "1000:1000" });
    await second.must("context 0 bare");
    expect((await second.ask("alloc 700m")).status).toBe(OUT_OF_MEMORY);
    await first.end();
    await second.must("alloc 700m");
  });

  test("have exactly one winner when all ask for most of it at the same instant", async () => {
    const { container } = await testSlice({ memory: "1000m" });
    const clients = await Promise.all(Array.from({ length: 6 }, () => bareClient(container)));
    for (let round = 0; round < 100; round++) {
      const race = `all until ${Date.now() + 10}; alloc 600m`;
      const answers = await Promise.all(clients.map((client) => client.ask(race)));
      const winner = answers.findIndex(({ status }) => status === 0);
      expect(answers.filter(({ status }) => status !== OUT_OF_MEMORY)).toHaveLength(1);
      await clients[winner]?.must(`free ${answers[winner]?.id}`);
    }
  });

  test("get back at once what a killed one held", async () => {
    const { container } = await testSlice({ memory: "2g" });
    const [victim, other] = [await bareClient(container, "alloc 2g"), await bareClient(container)];
    await victim.kill();
    expect(await useSeenBy(other)).toBe(0);
    await other.must("alloc 2g");
  });

  test.each(["before", "after"] as const)(
    "get back the claim of one killed in the driver, %s it allocated",
    async (stall) => {
      const { host, container } = await testSlice({ memory: "2g" });
      const [victim, other] = [await bareClient(container), await bareClient(container)];
      await host.driver.inject("videoMemory", { stall }, { times: 1 });
      const unanswered = expect(victim.ask("alloc 1500m")).rejects.toThrow();
      await until("the stall", () => host.driver.stalledCalls());
      expect((await other.ask("alloc 1g")).status).toBe(OUT_OF_MEMORY);
      await victim.kill();
      await unanswered;
      await other.must("alloc 2g");
      expect((await host.driver.truth()).peakBytes).toBe(2 * GiB);
    },
  );

  test("are not credited for a free that the driver has yet to carry out", async () => {
    const { host, container } = await testSlice({ memory: "2g" });
    const [owner, other] = [await bareClient(container, "alloc 2g"), await bareClient(container)];
    await host.driver.inject("free", { stall: "before" });
    const freed = owner.must("free 0");
    await until("the stall", () => host.driver.stalledCalls());
    expect((await other.ask("alloc 1g")).status).toBe(OUT_OF_MEMORY);
    await host.driver.heal();
    await freed;
    await other.must("alloc 1g");
  });

  test.each([
    ["after it allocated", ["alloc 1500m", "fork"]],
    ["before it allocated", ["fork", "alloc 1500m"]],
  ])("pay for a dead parent while a child lives that it forked %s", async (_, commands) => {
    const { host, container } = await testSlice({ memory: "2g" });
    const [parent, other] = [await bareClient(container), await bareClient(container)];
    const answers = [];
    for (const command of commands) answers.push(await parent.must(command));
    await parent.kill();
    expect((await host.driver.truth()).usedBytes).toBe(1500 * MiB);
    expect((await other.ask("alloc 1g")).status).toBe(OUT_OF_MEMORY);
    await container.must(["kill", "-9", String(answers[commands.indexOf("fork")]?.pid)]);
    await until("the charge to go", async () => (await useSeenBy(other)) === 0);
  });

  test("include a forked child that uses the GPU itself", async () => {
    const { container } = await testSlice({ memory: "2g" });
    const parent = await bareClient(container, "alloc 512m");
    const child = await parent.must("fork context 0 bare; alloc 1g");
    expect((await parent.ask("fork context 0 bare; alloc 1g")).status).toBe(OUT_OF_MEMORY);
    expect(await useSeenBy(parent)).toBe(1536 * MiB);
    await container.must(["kill", "-9", String(child.pid)]);
    await until("the child's charge to go", async () => (await useSeenBy(parent)) === 512 * MiB);
  });

  test("start from nothing after exec", async () => {
    const { container } = await testSlice({ memory: "2g" });
    const client = await bareClient(container, "alloc 2g", "exec");
    await client.must("context 0 bare", "alloc 2g");
  });

  test("start by the hundred while one is stuck in the middle of an allocation", async () => {
    const { host, container } = await testSlice({ memory: "2g" });
    const stuck = await bareClient(container);
    await host.driver.inject("videoMemory", { stall: "after" }, { times: 1 });
    const allocated = stuck.must("alloc 48m");
    await until("the stall", () => host.driver.stalledCalls());

    const one = "gpu-client 'context 0 bare' 'alloc 10m' hold >/dev/null 2>&1 &";
    await container.must(["sh", "-c", `for i in $(seq 200); do ${one} done`]);
    await until("all to allocate", async () => (await host.driver.truth()).usedBytes === 2 * GiB);
    await host.driver.heal();
    await allocated;
    await expect.poll(async () => (await gpuStatusOf(container)).processes).toHaveLength(201);
    expect(await useSeenBy(stuck)).toBe(2 * GiB);
  });
});

describeWith(CONTAINERS, "a driver call that fails", () => {
  const effects: [string, Effect][] = [
    ["a full card", { status: STATUS.noMemory }],
    ["another status", { status: STATUS.generic }],
    ["an errno", { errno: constants.errno.EIO }],
  ];

  test.each(effects)("with %s leaves no charge", async (_, effect) => {
    const { host, container } = await testSlice({ memory: "2g" });
    const client = await bareClient(container);
    await host.driver.inject("videoMemory", effect);
    await host.driver.inject("heap", effect);
    for (const route of ["device", "short", "xfer", "heap", "heap-tiled"])
      expect((await client.ask(`alloc 1g ${route}`)).status, route).not.toBe(0);
    await host.driver.heal();
    expect(await gpuStatusOf(container)).toMatchObject({ usedBytes: 0, refusals: 0 });
    await client.must("alloc 2g");
  });

  test.each(effects)("to free, with %s, gives no credit", async (_, effect) => {
    const { host, container } = await testSlice({ memory: "2g" });
    const client = await bareClient(container, "alloc 2g");
    await host.driver.inject("free", effect, { times: 1 });
    expect((await client.ask("free 0")).status).not.toBe(0);
    expect(await useSeenBy(client)).toBe(2 * GiB);
    await client.must("free 0");
    expect(await useSeenBy(client)).toBe(0);
  });

  test("with EINTR is repeated by the library, and charged once", async () => {
    const { host, container } = await testSlice({ memory: "2g" });
    const client = await bareClient(container);
    await host.driver.inject("videoMemory", { errno: constants.errno.EINTR }, { times: 3 });
    await client.must("alloc 1500m");
    expect(await useSeenBy(client)).toBe(1500 * MiB);
  });

  test("to name a GPU does not leave that GPU unlimited", async () => {
    const { host, container } = await testSlice({ memory: "2g" });
    await host.driver.inject("uuidOfGpu", { status: STATUS.generic });
    expect((await container.exec(["gpu-client", "context 0 bare", "alloc 6g"])).code).toBe(1);
    expect((await host.driver.truth()).peakBytes).toBe(0);
  });
});
