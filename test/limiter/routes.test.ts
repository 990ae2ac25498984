import { expect, test } from "vitest";
import {
  Container,
  testHost,
  CONTAINERS,
  CONTEXT_BYTES,
  GiB,
  HOST_ROUTES,
  MiB,
  OUT_OF_MEMORY,
  VIDEO_ROUTES,
  describeWith,
} from "../support/index.js";
import { bareClient, clientAfter, gpuStatusOf, statusOf, testSlice, useSeenBy } from "./slices.js";

describeWith(CONTAINERS, "a memory limit", () => {
  test.each(VIDEO_ROUTES)("holds on route %s, and frees are credited", async (route) => {
    const { host, container } = await testSlice({ memory: "2g" });
    const client = await clientAfter(container, "context");
    const { id } = await client.must(`alloc 256m ${route}`);
    expect(await client.ask(`fill 256m 24 ${route}`)).toEqual({ status: OUT_OF_MEMORY, count: 4 });
    const full = CONTEXT_BYTES + 5 * 256 * MiB;
    expect(await host.driver.truth()).toMatchObject({ usedBytes: full, peakBytes: full });
    expect(await gpuStatusOf(container)).toMatchObject({
      usedBytes: full,
      peakBytes: full,
      refusals: 1,
      lastRefusedBytes: 256 * MiB,
    });

    await client.must(`free ${id}`);
    expect(await useSeenBy(client)).toBe(full - 256 * MiB);
    await client.must(`alloc 256m ${route}`);
  });

  test.each(VIDEO_ROUTES)("counts whole pages on route %s, as the driver does", async (route) => {
    const { host, container } = await testSlice({ memory: "1025m" });
    const client = await bareClient(container, `alloc 5000 ${route}`);
    expect((await client.ask(`fill ${2 * MiB + 512} 1000 ${route}`)).status).toBe(OUT_OF_MEMORY);
    const truth = await host.driver.truth();
    expect(await useSeenBy(client)).toBe(truth.usedBytes);
    expect(truth.usedBytes).toBeGreaterThan(1020 * MiB);
    expect(truth.peakBytes).toBeLessThanOrEqual(1025 * MiB);
  });

  test("can be used to the last byte", async () => {
    const { container } = await testSlice({ memory: "2g" });
    const client = await bareClient(container, "alloc 1g", "alloc 1g heap");
    expect((await client.must("meminfo")).free).toBe(0);
    expect((await client.ask("alloc 1")).status).toBe(OUT_OF_MEMORY);
  });

  test("refuses sizes that would wrap a counter", async () => {
    const { host, container } = await testSlice({ memory: "2g" });
    const client = await bareClient(container, "alloc 1g");
    for (const size of ["0xffffffffffffffff", "0xffffffffc0000000", "0x8000000000000000"])
      expect((await client.ask(`alloc ${size}`)).status, size).not.toBe(0);
    expect(await useSeenBy(client)).toBe(GiB);
    expect((await host.driver.truth()).peakBytes).toBe(GiB);
  });

  test("leaves host memory and bare addresses uncharged", async () => {
    const { container } = await testSlice({ memory: "1g" });
    const client = await bareClient(container);
    for (const route of HOST_ROUTES) {
      expect((await client.ask(`alloc 4g ${route}`)).status, route).toBe(0);
      expect(await useSeenBy(client), route).toBe(0);
    }
  });

  test("counts contexts, and a refused one leaves nothing behind", async () => {
    const { container } = await testSlice({ memory: "1200m" });
    const client = await clientAfter(container, "context", "context");
    expect((await client.ask("context")).status).toBe(OUT_OF_MEMORY);
    expect(await useSeenBy(client)).toBe(2 * CONTEXT_BYTES);
    await client.must("destroy 0");
    expect(await useSeenBy(client)).toBe(CONTEXT_BYTES);
  });

  test.each(["device", "client", "descriptor"])("credits all below a freed %s", async (what) => {
    const { container } = await testSlice({ memory: "2g" });
    const client = await bareClient(container, "alloc 1g", "alloc 1g heap", `abandon ${what}`);
    await client.must("context 0 bare");
    expect(await useSeenBy(client)).toBe(0);
    await client.must("alloc 2g");
  });

  test("lets a framework empty its cache and try again", async () => {
    const { container } = await testSlice({ memory: "24564m" });
    const client = await clientAfter(container, "context");
    const cache = await client.must(`alloc ${16_265_873_408 - CONTEXT_BYTES}`);
    expect((await client.ask("alloc 10882121728")).status).toBe(OUT_OF_MEMORY);
    await client.must(`free ${cache.id}`, "alloc 10882121728");
  });

  test("is back where it began after very many allocations and frees", async () => {
    const rounds = process.env.GPUSLICE_TEST_LONG ? 1_000_000 : 20_000;
    const { container } = await testSlice({ memory: "8g" });
    const client = await clientAfter(container, "context", `cycle 7g ${rounds}`);
    expect(await useSeenBy(client)).toBe(CONTEXT_BYTES);
    expect((await gpuStatusOf(container)).peakBytes).toBe(CONTEXT_BYTES + 7 * GiB);
  }, 900_000);

  test("refuses an allocation in a layout that it does not know, and says why", async () => {
    const { host, container } = await testSlice({ memory: "2g" }, { host: { longerCalls: true } });
    const unlimited = await host.client();
    await unlimited.must(`context ${host.gpu(1).cudaIndex} bare`, "alloc 6g longer");
    const client = await bareClient(container);
    expect((await client.ask("alloc 6g longer")).status).not.toBe(0);
    expect((await host.driver.truth()).peakBytes).toBe(0);
    expect((await statusOf(container)).fault).toMatch(/does not know/);
  });
});

describeWith(CONTAINERS, "managed memory", () => {
  test("is charged in full, until it is unmapped", async () => {
    const { host, container } = await testSlice({ memory: "2g" });
    const client = await clientAfter(container, "context");
    const { id } = await client.must("alloc 1g managed");
    expect((await client.ask("alloc 1g")).status).toBe(OUT_OF_MEMORY);
    expect((await host.driver.process(client.hostPid)).managedBytes).toBe(GiB + 2 * MiB);
    expect(await gpuStatusOf(container)).toMatchObject({
      usedBytes: CONTEXT_BYTES + GiB,
      managedBytes: GiB,
    });
    await client.must(`free ${id}`);
    expect(await useSeenBy(client)).toBe(CONTEXT_BYTES);
  });

  test("is paid for by each GPU that the process computes on", async () => {
    const { container } = await testSlice({ memory: "2g" }, { gpus: [1, 2, 3] });
    await clientAfter(container, "context 0", "context 2", "alloc 1g managed");
    const { gpus } = await statusOf(container);
    expect(gpus.map(({ managedBytes }) => managedBytes)).toEqual([GiB, 0, GiB]);
  });

  test("follows the process to a GPU that it starts to use later, if there is room", async () => {
    const request = { "memory.0": "4g", "memory.1": "1g", "memory.2": "4g" };
    const { container } = await testSlice(request, { gpus: [1, 2, 3] });
    const client = await clientAfter(container, "context 0", "alloc 2g managed", "context 2");
    expect((await client.ask("context 1")).status).toBe(OUT_OF_MEMORY);
    const { gpus } = await statusOf(container);
    const paying = CONTEXT_BYTES + 2 * GiB;
    expect(gpus.map(({ usedBytes }) => usedBytes)).toEqual([paying, 0, paying]);
  });

  test("is free where the host's policy says so", async () => {
    const host = await testHost();
    host.write("/etc/gpuslice/config.json", '{ "chargeManagedMemory": false }');
    const container = await Container.start(host, { request: { memory: "2g" } });
    const client = await clientAfter(container, "context", "alloc 6g managed");
    expect(await useSeenBy(client)).toBe(CONTEXT_BYTES);
  });

  test.each([
    [{ memory: "2g" }, false],
    [{ compute: "50" }, true],
  ])("with %o, whether malloc's pages may move to the card is %s", async (request, hmm) => {
    const { host, container } = await testSlice(request);
    const client = await clientAfter(container, "context");
    expect((await host.driver.process(client.hostPid)).hmm).toBe(hmm);
  });
});
