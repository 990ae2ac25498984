// Managed memory over the limit stays in host memory, as it does on a full GPU.
import { constants } from "node:os";
import { expect, test } from "vitest";
import { CONTAINERS, GiB, MiB, OUT_OF_MEMORY, describeWith, until } from "../support/index.js";
import { bareClient, gpuStatusOf, testSlice } from "./slices.js";

const ACTIONS = ["touch", "prefetch", "prefer-gpu", "prefer-nothing", "read-mostly"];
const HEADROOM = 256 * MiB;
const UVM_VALIDATE_VA_RANGE = [72, 0] as const;

describeWith(CONTAINERS, "managed memory over the limit", () => {
  test("is granted, and no access, prefetch or advice brings the excess to the GPU", async () => {
    const { host, container } = await testSlice({ memory: "2g" });
    const client = await bareClient(container, "context", "alloc 6g managed", "alloc 1g managed");
    const { usedBytes } = await host.driver.process(client.hostPid);
    for (const action of ACTIONS) {
      for (const id of [0, 1]) await client.must(`manage ${id} ${action}`, `manage ${id} touch`);
      const { peakResidentBytes } = await host.driver.process(client.hostPid);
      const left = 2 * GiB - usedBytes - peakResidentBytes;
      expect(left, action).toBeGreaterThanOrEqual(HEADROOM);
      expect(left, action).toBeLessThan(HEADROOM + 2 * MiB);
    }
    await client.must("alloc 256m");
    expect((await gpuStatusOf(container)).refusals).toBe(0);
  });

  test("is limited at the addresses of a semaphore pool whose creation failed", async () => {
    const { host, container } = await testSlice({ memory: "2g" });
    const client = await bareClient(container, "context");
    await host.driver.inject(UVM_VALIDATE_VA_RANGE, { errno: constants.errno.ENOMEM });
    // The pool is too large for any gap between mappings, so the next block covers its addresses.
    await client.must("alloc 512m semaphores", "free 0");
    await host.driver.heal();
    await client.must("alloc 6g managed", "manage 1 prefetch");
    const { usedBytes, residentBytes } = await host.driver.process(client.hostPid);
    expect(usedBytes + residentBytes).toBeLessThanOrEqual(2 * GiB - HEADROOM);
    expect((await gpuStatusOf(container)).managedBytes).toBe(residentBytes);
  });

  test("moves to the GPU when it is prefetched, once there is room", async () => {
    const { host, container } = await testSlice({ memory: "2g" });
    const client = await bareClient(container, "context", "alloc 1400m", "alloc 1g managed");
    const resident = async () => (await host.driver.process(client.hostPid)).residentBytes;
    await client.must("manage 1 prefetch");
    expect(await resident()).toBe(0);
    await client.must("free 0", "manage 1 prefetch");
    expect(await resident()).toBe(GiB);
    expect((await gpuStatusOf(container)).managedBytes).toBe(GiB);
  });

  test("leaves room for another process the moment it is freed", async () => {
    const { container } = await testSlice({ memory: "2g" });
    const owner = await bareClient(container, "context");
    const other = await bareClient(container);
    for (let id = 0; id < 20; id++) {
      await owner.must("alloc 3g managed", `free ${id}`);
      await other.must("cycle 1g 1");
    }
  });

  test("of a stopped process does not hang another's allocation", async () => {
    const { container } = await testSlice({ memory: "2g" });
    const owner = await bareClient(container, "context", "alloc 1g managed");
    const other = await bareClient(container);
    owner.signal("SIGSTOP");
    expect((await gpuStatusOf(container)).managedBytes).toBe(GiB);
    expect((await other.ask("alloc 1g")).status).toBe(OUT_OF_MEMORY);
  });

  test("is released when freed, though its process makes no further call", async () => {
    const { container } = await testSlice({ memory: "2g" });
    const client = await bareClient(container, "context", "alloc 6g managed", "free 0");
    await until("the release", async () => (await gpuStatusOf(container)).managedBytes === 0);
    await client.must("alloc 1g managed");
    expect((await gpuStatusOf(container)).managedBytes).toBe(GiB);
  });
});
