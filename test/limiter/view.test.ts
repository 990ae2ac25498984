// What programs in a slice see of the GPU: its size, its free memory and its processes.
import { expect, test } from "vitest";
import {
  CONTAINERS,
  CONTEXT_BYTES,
  Container,
  GPUSLICE,
  GiB,
  H100,
  MiB,
  OUT_OF_MEMORY,
  describeWith,
} from "../support/index.js";
import { bareClient, clientAfter, gpuStatusOf, testSlice } from "./slices.js";

const SMI_MEMORY = ["nvidia-smi", "--query-gpu=memory.total,memory.used,memory.free"];
const byPid = (a: { pid: number }, b: { pid: number }) => a.pid - b.pid;

describeWith(CONTAINERS, "the size of the card", () => {
  test("is the slice's, however a program asks", async () => {
    const { container } = await testSlice({ memory: "8g" });
    await bareClient(container, "alloc 1g");
    const client = await bareClient(container, "alloc 2g");
    const [total, used, free] = [8 * GiB, 3 * GiB, 5 * GiB];
    expect((await client.must("device")).total).toBe(total);
    for (const route of ["new", "old", "heap"])
      expect(await client.must(`meminfo ${route}`), route).toMatchObject({ total, free });
    for (const version of [1, 2])
      expect(await client.must(`nvml-memory 0 ${version}`)).toMatchObject({ total, used, free });
    expect(await container.must(SMI_MEMORY)).toBe("8192, 3072, 5120\n");
  });

  test.each(["535.261.03", "550.163.01", "570.195.03"])(
    "is the slice's on driver %s",
    async (version) => {
      const { container } = await testSlice({ memory: "8g" }, { host: { version } });
      const client = await bareClient(container, "alloc 1g");
      expect(await client.must("meminfo")).toMatchObject({ total: 8 * GiB, free: 7 * GiB });
      expect(await container.must(SMI_MEMORY)).toBe("8192, 1024, 7168\n");
    },
  );

  test("ignores a neighbour, until the card really has less", async () => {
    const { host, container } = await testSlice({ memory: "8g" });
    const client = await bareClient(container, "alloc 1g");
    const neighbour = await host.client();
    await neighbour.must(`context ${host.gpu().cudaIndex} bare`, "alloc 40g");
    expect((await client.must("meminfo")).free).toBe(7 * GiB);

    await neighbour.must("alloc 36g");
    const { freeBytes } = await host.driver.truth();
    expect(freeBytes).toBeLessThan(7 * GiB);
    expect(await client.must("meminfo")).toMatchObject({ total: 8 * GiB, free: freeBytes });
    expect(await client.must("nvml-memory 0")).toMatchObject({ used: GiB, free: freeBytes });
  });

  test("is all that can be used, when the limit is the nominal size", async () => {
    const { container } = await testSlice({ memory: `${H100.totalBytes / MiB}m` });
    const client = await bareClient(container);
    const whole = { total: H100.usableBytes, free: H100.usableBytes };
    expect(await client.must("meminfo")).toMatchObject(whole);
    expect(await client.must("nvml-memory 0")).toMatchObject(whole);
    await client.must(`alloc ${H100.usableBytes - MiB}`);
  });

  test("is the card's own, under a compute limit alone", async () => {
    const { container } = await testSlice({ compute: "30" });
    const client = await bareClient(container, "alloc 70g");
    expect((await client.must("meminfo")).total).toBe(H100.usableBytes);
    expect((await gpuStatusOf(container)).usedBytes).toBe(70 * GiB);
  });

  test("follows a limit lowered below what is used: only new allocations fail", async () => {
    const { host, container } = await testSlice({ memory: "8g" });
    const client = await bareClient(container, "alloc 3g", "alloc 1g");
    await host.must([GPUSLICE, "update", container.id, "--memory", "2g"]);

    expect(await client.must("meminfo")).toMatchObject({ total: 2 * GiB, free: 0 });
    expect(await client.must("nvml-memory 0")).toMatchObject({ total: 2 * GiB, free: 0 });
    expect((await client.ask("alloc 2m")).status).toBe(OUT_OF_MEMORY);
    await client.must("free 0", "alloc 1g");
  });
});

describeWith(CONTAINERS, "a slice of two GPUs", () => {
  // CUDA numbers these two the other way round from nvidia-smi.
  test.each([
    ["1", [0]],
    ["1,0", [0, 1]],
    ["0,1", [1, 0]],
    ["GPU-a1", [1]],
  ])("keeps each one's limit with CUDA_VISIBLE_DEVICES=%s", async (visible, order) => {
    const request = { "memory.0": "1g", "memory.1": "2g" };
    const { host, container } = await testSlice(request, { gpus: [0, 1] });
    const client = await container.client({ env: { CUDA_VISIBLE_DEVICES: visible } });
    for (const [ordinal, gpu] of order.entries()) {
      const total = (gpu + 1) * GiB;
      const { uuid } = host.gpu(gpu);
      expect(await client.must(`device ${ordinal}`)).toMatchObject({ uuid, total });
      await client.must(`context ${ordinal} bare`);
      expect((await client.ask("fill 256m 24")).status).toBe(OUT_OF_MEMORY);
      expect((await host.driver.truth(gpu)).peakBytes).toBe(total);
      expect(await client.must(`nvml-memory ${gpu}`)).toMatchObject({ total, used: total });
    }
  });
});

for (const hostPids of [false, true]) {
  const driver = `a driver that reports ${hostPids ? "host" : "the caller's"} PIDs`;

  describeWith(CONTAINERS, `process lists, on ${driver}`, () => {
    test("have the container's own, by their PIDs inside, and add up", async () => {
      const { host, container } = await testSlice({ memory: "8g" }, { host: { hostPids } });
      const neighbour = await Container.start(host, { request: { memory: "8g" } });
      await clientAfter(neighbour, "context", "alloc 4g");
      const first = await clientAfter(container, "context", "alloc 1g");
      const second = await clientAfter(container, "context");
      const own = [
        { pid: first.pid, used: CONTEXT_BYTES + GiB },
        { pid: second.pid, used: CONTEXT_BYTES },
      ];

      for (const version of [1, 2, 3]) {
        const { processes } = await second.must(`nvml-processes 0 compute ${version}`);
        expect(processes.toSorted(byPid)).toEqual(own);
      }
      const query = "--query-compute-apps=pid,process_name,used_memory";
      const lines = (await container.must(["nvidia-smi", query])).trim().split("\n");
      expect(lines.sort()).toEqual(
        own.map(({ pid, used }) => `${pid}, gpu-client, ${used / MiB}`).sort(),
      );

      const status = await gpuStatusOf(container);
      expect(status.usedBytes).toBe(2 * CONTEXT_BYTES + GiB);
      expect((await second.must("nvml-memory 0")).used).toBe(status.usedBytes);
      expect(status.processes.toSorted(byPid)).toMatchObject([
        { pid: first.pid, hostPid: first.hostPid },
        { pid: second.pid, hostPid: second.hostPid },
      ]);

      await first.kill();
      expect((await second.must("nvml-processes 0")).processes).toEqual(own.slice(1));
    });

    test("tell graphics from compute, and one GPU from another", async () => {
      const options = { gpus: [1, 2], host: { hostPids } };
      const { container } = await testSlice({ memory: "8g" }, options);
      const drawing = await clientAfter(container, "context 0 graphics");
      const computing = await clientAfter(container, "context 1");
      const pids = async (which: string) =>
        (await computing.must(`nvml-processes ${which}`)).processes.map(({ pid }) => pid);
      expect(await pids("0 graphics")).toEqual([drawing.pid]);
      expect(await pids("0 compute")).toEqual([]);
      expect(await pids("1 graphics")).toEqual([]);
      expect(await pids("1 compute")).toEqual([computing.pid]);
    });
  });
}
