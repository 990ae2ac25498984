// The limiter's tests are worth only as much as the driver that they run on.
import { constants } from "node:os";
import { join } from "node:path";
import { expect, test } from "vitest";
import {
  CONTEXT_BYTES,
  GiB,
  H100,
  HOST,
  HOST_ROUTES,
  MiB,
  OUT_OF_MEMORY,
  SIM,
  STATUS,
  VIDEO_ROUTES,
  buildSim,
  describeWith,
  glibcNeededBy,
  suiteHost,
  testHost,
  until,
} from "../support/index.js";

describeWith(HOST, "the simulated driver's memory", () => {
  const host = suiteHost();
  const used = async () => (await host().driver.truth(1)).usedBytes;
  const start = async () => {
    const client = await host().client({ env: { CUDA_VISIBLE_DEVICES: host().gpu(1).uuid } });
    await client.must("context 0 bare");
    return client;
  };

  test.each([...VIDEO_ROUTES, "raw"])("route %s takes whole pages, until freed", async (route) => {
    const client = await start();
    const { id } = await client.must(`alloc ${4 * MiB + 1} ${route}`);
    expect(await used()).toBe(6 * MiB);
    expect((await client.ask(`alloc 80g ${route}`)).status).toBe(OUT_OF_MEMORY);
    await client.must(`free ${id}`);
    expect(await used()).toBe(0);
  });

  test.each([...HOST_ROUTES, "managed"])("route %s takes no video memory", async (route) => {
    await (await start()).must(`alloc 1g ${route}`);
    expect(await used()).toBe(0);
  });

  test.each(["device", "client", "descriptor"])("goes with its %s", async (what) => {
    await (await start()).must("alloc 1g", `abandon ${what}`);
    expect(await used()).toBe(0);
  });

  test("outlives a parent while a forked child has the descriptor", async () => {
    const parent = await start();
    const child = await parent.must("alloc 1g", "fork");
    await parent.kill();
    expect(await used()).toBe(GiB);
    process.kill(child.pid, "SIGKILL");
    await until("the memory to go", async () => (await used()) === 0);
  });

  test("outlives its allocator in a duplicate, then in a descriptor", async () => {
    const [owner, other] = [await start(), await start()];
    const { client, handle } = await owner.must("alloc 1g", "share 0");
    await other.must(`dup ${client} ${handle}`);
    await owner.kill();
    const { fd } = await other.must("export 0");
    await other.must("free 0");
    expect(await used()).toBe(GiB);
    await other.must(`close ${fd}`);
    expect(await used()).toBe(0);
  });
});

describeWith(HOST, "the contents of the simulated driver's memory", () => {
  const host = suiteHost();
  const start = async () => {
    const client = await host().client({ env: { CUDA_VISIBLE_DEVICES: host().gpu(0).uuid } });
    await client.must("context 0 small");
    return client;
  };

  test.each(["device", "vmm"])("follow kernels and copies, by route %s", async (route) => {
    const client = await start();
    await client.must(`alloc 8m ${route}`, `alloc 8m ${route}`, "write 0 7", "step 0 3", "sync");
    expect((await client.must("copy 0 1", "check 1")).steps).toBe(3);
    expect((await client.ask("check 1 7 2")).wrongWords).toBe(MiB);
    await client.must("free 0", "free 1", `alloc 8m ${route}`, "check 2", "free 2", "destroy 0");
    expect(await host().driver.process(client.pid)).toMatchObject({
      usedBytes: 0,
      pinnedBytes: 0,
      addressRanges: 0,
      gpuFaults: 0,
    });
  });

  test("are the same for an importer", async () => {
    const [owner, other] = [await start(), await start()];
    const { client, handle } = await owner.must("alloc 4m", "write 0 5", "share 0");
    await other.must(`dup ${client} ${handle}`, "check 0 5 0", "step 0", "sync");
    expect((await owner.ask("check 0 5 1")).wrongWords).toBe(0);
  });

  test("cannot be reached through the hole that a failed mapping leaves", async () => {
    const client = await start();
    await client.must("alloc 8m vmm", "write 0 1");
    await host().driver.inject("map", { status: STATUS.noMemory }, { times: 1, pid: client.pid });
    expect((await client.ask("map 0 again")).status).toBe(OUT_OF_MEMORY);
    expect((await client.ask("check 0")).status).toBe(700);
    expect((await host().driver.process(client.pid)).gpuFaults).toBe(1);
  });
});

describeWith(HOST, "the simulated driver", () => {
  test("gives the recorded figures for a context", async () => {
    const host = await testHost({ gpus: 1 });
    const client = await host.client();
    expect(await client.must("context", "meminfo")).toMatchObject({
      total: H100.usableBytes,
      free: H100.usableBytes - CONTEXT_BYTES - 8 * MiB,
    });
    expect(await host.must(["nvidia-smi", "--query-compute-apps=pid,used_memory"])).toBe(
      `${client.pid}, 518\n`,
    );
  });

  test("numbers a GPU differently for CUDA and for NVML", async () => {
    const host = await testHost();
    const client = await host.client();
    const uuids = (await host.must(["nvidia-smi", "--query-gpu=uuid"])).split("\n");
    for (const { index, minor, deviceId, cudaIndex, uuid } of host.gpus) {
      expect(new Set([index, minor, deviceId, cudaIndex]).size).toBe(4);
      expect(uuids[index]).toBe(uuid);
      expect((await client.must(`device ${cudaIndex}`)).uuid).toBe(uuid);
    }
  });

  test("hides other PID namespaces, unless it reports host PIDs", async () => {
    const host = await testHost({ gpus: 1 });
    const outsider = await host.client();
    await outsider.must("context");
    const inner = ["unshare", "--pid", "--fork", "nvidia-smi", "--query-compute-apps=pid"];
    expect(await host.must(inner)).toBe("");
    await host.driver.set({ hostPids: true });
    expect(await host.must(inner)).toBe(`${outsider.pid}\n`);
  });

  test("lets one process at a time have a context in exclusive mode", async () => {
    const host = await testHost({ gpus: 1 });
    await host.driver.setMode(0, { compute: "exclusive" });
    const [first, second] = [await host.client(), await host.client()];
    await first.must("context");
    expect((await second.ask("context")).status).toBe(46);
    await first.end();
    await second.must("context");
  });

  test("fails just the calls that it was told to", async () => {
    const host = await testHost({ gpus: 1 });
    const client = await host.client();
    await client.must("context 0 bare");
    await host.driver.inject("videoMemory", { status: STATUS.noMemory }, { skip: 1, times: 1 });
    await host.driver.inject("videoMemory", { errno: constants.errno.EIO }, { skip: 1, times: 1 });
    const statuses = [];
    for (let i = 0; i < 4; i++) statuses.push((await client.ask("alloc 2m")).status);
    expect(statuses).toEqual([0, OUT_OF_MEMORY, 999, 0]);
  });

  test("goes on when a stalled caller is killed", async () => {
    const host = await testHost({ gpus: 1 });
    const client = await host.client();
    await client.must("context 0 bare");
    await host.driver.inject("videoMemory", { stall: "before" });
    const unanswered = expect(client.ask("alloc 1g")).rejects.toThrow("SIGKILL");
    await until("the stall", () => host.driver.stalledCalls());
    await client.kill();
    await unanswered;
    await host.driver.heal();
    expect((await host.driver.truth()).peakBytes).toBe(0);
  });

  test("divides a card evenly between two busy processes", async () => {
    const host = await testHost({ gpus: 1 });
    const clients = [await host.client(), await host.client()];
    for (const client of clients) await client.must("context", "hog");
    const shares = await host.driver.shares(
      clients.map(({ pid }) => [pid]),
      500,
    );
    expect(shares).toEqual([expect.closeTo(0.5, 1), expect.closeTo(0.5, 1)]);
  });

  test.each(["gpu-client", "nvidia-smi", "libcuda.so.1", "libnvidia-ml.so.1"])(
    "has a %s that suits glibc 2.17",
    (file) => {
      buildSim();
      expect(glibcNeededBy(join(SIM, file))).toBeLessThanOrEqual(17);
    },
  );
});
