import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { CONTAINERS, Container, OUT_OF_MEMORY, describeWith } from "../support/index.js";
import { SPAN_MS, expectShares, hogIn, untilPaused, warmUp } from "./shares.js";
import { clientAfter, gpuStatusOf, testSlice } from "./slices.js";

const pidsOf = (...clients: { hostPid: number }[]) => clients.map(({ hostPid }) => hostPid);

/** How fast a counter grows in the steady state. */
async function growthPerSecond(read: () => Promise<number>): Promise<number> {
  await warmUp();
  const before = await read();
  await sleep(SPAN_MS);
  return ((await read()) - before) / (SPAN_MS / 1000);
}

describeWith(CONTAINERS, "a compute cap", () => {
  test.each([10, 30, 70])("of %i holds against one very long kernel", async (cap) => {
    const { host, container } = await testSlice({ compute: String(cap) });
    const hog = await hogIn(container);
    if (cap < 30) await warmUp();
    await expectShares(host, [pidsOf(hog), cap]);
    expect((await gpuStatusOf(container)).throttledSeconds).toBeGreaterThan(0);
  });

  test.each([
    ["kernels that the program waits for", ["context", "load 20000 0"]],
    ["graphics", ["context 0 graphics", "hog"]],
    ["several contexts", ["context", "hog", "context", "hog"]],
  ])("holds against %s", async (_, [first = "", ...rest]) => {
    const { host, container } = await testSlice({ compute: "30" });
    await expectShares(host, [pidsOf(await clientAfter(container, first, ...rest)), 30]);
  });

  test("is one for all the processes of a slice", async () => {
    const { host, container } = await testSlice({ compute: "40" });
    const hogs = await Promise.all(Array.from({ length: 4 }, () => hogIn(container)));
    await expectShares(host, [pidsOf(...hogs), 40]);
  });

  test("gives each of several slices its own", async () => {
    const { host, container } = await testSlice({ compute: "20" });
    const neighbour = await Container.start(host, { request: { compute: "60" } });
    const [small, large] = [await hogIn(container), await hogIn(neighbour)];
    await warmUp();
    await expectShares(host, [pidsOf(small), 20], [pidsOf(large), 60]);
  });

  test("holds on average against bursts", async () => {
    const { host, container } = await testSlice({ compute: "30" });
    const client = await clientAfter(container, "context", "load 400000 300000");
    const [share] = await host.driver.shares([pidsOf(client)], 8000);
    expect(share).toBeLessThan(0.42); // 0.57 without a cap
  });

  test("holds against a run of programs that each end before they could be throttled", async () => {
    const { host, container } = await testSlice({ compute: "20" });
    const loop = "while gpu-client context 'launch 150000' sync; do :; done >/dev/null 2>&1 &";
    await container.must(["sh", "-c", loop]);
    const before = await host.driver.truth();
    await sleep(10_000);
    const after = await host.driver.truth();
    const share = (after.busyNs - before.busyNs) / 1e6 / (after.clockMs - before.clockMs);
    expect(share).toBeGreaterThan(0.05);
    expect(share).toBeLessThan(0.35);
  });

  test("pauses each process less often when the host has many to throttle", async () => {
    const { host, container } = await testSlice({ compute: "40" });
    const neighbour = await Container.start(host, { request: { compute: "40" }, gpus: [1] });
    const places = Array.from({ length: 16 }, (_, index) => (index % 2 ? container : neighbour));
    await Promise.all(places.map(hogIn));
    const pauses = async () =>
      [await host.driver.truth(0), await host.driver.truth(1)]
        .flatMap(({ processes }) => processes)
        .reduce((sum, process) => sum + process.pauses, 0);
    // At 1 ms of the driver's lock for each, 100 a second take a tenth. A 50 ms frame would make 320.
    const rate = await growthPerSecond(pauses);
    expect(rate).toBeGreaterThan(0);
    expect(rate).toBeLessThanOrEqual(100);
  });

  test("never pauses an idle slice or a light one", async () => {
    const { host, container } = await testSlice({ compute: "30" });
    const neighbour = await Container.start(host, { request: { compute: "30" } });
    const idle = await clientAfter(container, "context");
    const light = await clientAfter(neighbour, "context", "load 1000 12000");
    await sleep(4000);
    expect(await host.driver.process(idle.hostPid)).toMatchObject({ pauses: 0 });
    expect(await host.driver.process(light.hostPid)).toMatchObject({ pauses: 0 });
    expect((await host.driver.process(light.hostPid)).busyNs).toBeGreaterThan(0);
  });

  test("does not pause an idle slice for its neighbour's load", async () => {
    const { host, container } = await testSlice({ compute: "10" });
    const idle = await clientAfter(container, "context", "launch 1000", "sync");
    const hog = await hogIn(await Container.start(host, { request: { memory: "2g" } }));
    await expectShares(host, [pidsOf(hog), 100]);
    expect((await host.driver.process(idle.hostPid)).pauses).toBe(0);
  });

  test("stops pausing a slice that has gone quiet", async () => {
    const { host, container } = await testSlice({ compute: "30" });
    const client = await clientAfter(container, "context", "load 50000 0");
    await untilPaused(host, client);
    await client.must("load 0");
    const pausedNs = async () => (await host.driver.process(client.hostPid)).pausedNs;
    expect(await growthPerSecond(pausedNs)).toBe(0);
  });

  test("of 100 pauses nothing, and leaves the memory limit in force", async () => {
    const { host, container } = await testSlice({ compute: "100", memory: "2g" });
    const hog = await hogIn(container);
    expect((await hog.ask("alloc 6g")).status).toBe(OUT_OF_MEMORY);
    await expectShares(host, [pidsOf(hog), 100]);
    expect((await host.driver.process(hog.hostPid)).pauses).toBe(0);
  });
});

describeWith(CONTAINERS, "weights", () => {
  test.each([
    [1, 1],
    [3, 1],
    [1, 3],
  ])("of 100 and 300 give 25:75, with %i processes against %i", async (few, many) => {
    const { host, container } = await testSlice({ weight: "100" });
    const heavy = await Container.start(host, { request: { weight: "300" } });
    const hogs = async (where: Container, length: number) =>
      pidsOf(...(await Promise.all(Array.from({ length }, () => hogIn(where)))));
    await expectShares(host, [await hogs(container, few), 25], [await hogs(heavy, many), 75]);
  });

  test("set the time slice, and leave an idle GPU to anyone", async () => {
    const { host, container } = await testSlice({ weight: "50" });
    await clientAfter(await Container.start(host, { request: { weight: "300" } }), "context");
    const hog = await hogIn(container);
    await expectShares(host, [pidsOf(hog), 100]);
    expect((await host.driver.process(hog.hostPid)).groups).toEqual([
      { timesliceUs: 1024, paused: false },
    ]);
  });

  test("are not wasted on a slice's idle processes", async () => {
    const { host, container } = await testSlice({ weight: "100" });
    const neighbour = await Container.start(host, { request: { weight: "100" } });
    for (let i = 0; i < 3; i++) await clientAfter(container, "context");
    const [ours, theirs] = [await hogIn(container), await hogIn(neighbour)];
    await expectShares(host, [pidsOf(ours), 50], [pidsOf(theirs), 50]);
  });
});

describeWith(CONTAINERS, "the utilization shown", () => {
  const shown = async (container: Container) => [
    Number(await container.must(["nvidia-smi", "--query-gpu=utilization.gpu"])),
    (await gpuStatusOf(container)).utilizationPercent,
  ];
  const expectShown = async (container: Container, percent: number) => {
    for (const figure of await shown(container)) {
      expect(Math.abs(figure - percent), `${figure}% should be ${percent}%`).toBeLessThanOrEqual(5);
    }
  };

  test("is a capped slice's share, and leaves out a neighbour's load", async () => {
    const { host, container } = await testSlice({ compute: "30" });
    const idle = await Container.start(host, { request: { memory: "2g" } });
    await clientAfter(idle, "context");
    await hogIn(container);
    await warmUp();
    await expectShown(container, 30);
    expect(await shown(idle)).toEqual([0, 0]);
  });

  test("is each slice's share under contention", async () => {
    const { host, container } = await testSlice({ weight: "100" });
    const heavy = await Container.start(host, { request: { weight: "300" } });
    await Promise.all([hogIn(container), hogIn(heavy)]);
    await warmUp();
    await expectShown(container, 25);
    await expectShown(heavy, 75);
  });

  test.each([false, true])("lists only the slice's processes (host PIDs: %s)", async (hostPids) => {
    const { host, container } = await testSlice({ memory: "2g" }, { host: { hostPids } });
    await hogIn(await Container.start(host, { request: { memory: "2g" } }));
    const hog = await hogIn(container);
    await warmUp();
    expect((await hog.must("nvml-utilization 0")).processes).toEqual([
      { pid: hog.pid, percent: expect.closeTo(50, -1.3) },
    ]);
  });
});
