import { expect, test } from "vitest";
import {
  Container,
  CONTAINERS,
  describeWith,
  GiB,
  OUT_OF_MEMORY,
  testHost,
  until,
} from "../support/index.js";
import { expectShares } from "../limiter/shares.js";
import { asNobody } from "../support/nobody.js";

async function running(request, options = {}) {
  const host = await testHost();
  const container = await Container.start(host, { request, ...options });
  const client = await container.client();
  await client.must("context");
  const update = (...args: string[]) => host.gpuslice("update", container.id.slice(0, 6), ...args);
  return { host, container, client, update };
}

describeWith(CONTAINERS, "update", () => {
  test("raises a running process's memory by the time it returns", async () => {
    const { container, client, update } = await running({ memory: "2g" });
    expect((await client.ask("alloc 6g")).status).toBe(OUT_OF_MEMORY);
    expect((await update("--memory", "8g")).stdout).toBe(
      `${container.id} on GPU 0: memory 2 GiB -> 8 GiB\n`,
    );
    await client.must("alloc 6g");
    expect(await client.must("nvml-memory 0")).toMatchObject({ total: 8 * GiB });
  });

  test("lowers it below the use, which blocks new memory alone, and says so", async () => {
    const { client, update } = await running({ memory: "8g" });
    const { id } = await client.must("alloc 6g");
    const { code, stderr } = await update("--memory", "2g");
    expect(code).toBe(0);
    expect(stderr).toMatch(/holds 6\.5 GiB, .* new allocations fail until it is under 2 GiB/);
    expect(await client.must("meminfo")).toMatchObject({ free: 0 });
    expect((await client.ask("alloc 2m")).status).toBe(OUT_OF_MEMORY);
    await client.must(`free ${id}`, "alloc 1g");
  });

  test("says that CUDA keeps its old total, only where it does", async () => {
    const { host, update } = await running({ memory: "2g" });
    expect((await update("--memory", "4g")).stderr).toMatch(/^[^\n]*old total[^\n]*\n$/);
    expect((await update("--memory", "4g", "--weight", "50")).stderr).toBe("");
    const idle = await Container.start(host, { request: { memory: "2g" } });
    const result = await host.gpuslice("update", idle.id, "--memory", "4g");
    expect(result).toMatchObject({ code: 0, stderr: "" });
  });

  test("caps a running load, moves the cap, and lifts it", async () => {
    const { host, client, update } = await running({ memory: "2g" });
    await client.must("hog");
    for (const [cap, percent] of [
      ["30", 30],
      ["70", 70],
      ["max", 100],
    ] as const) {
      expect((await update("--compute", cap)).code).toBe(0);
      await expectShares(host, [[client.hostPid], percent]);
    }
  });

  test("changes the weight of a running load", async () => {
    const { host, client, update } = await running({ weight: "100" });
    await client.must("hog");
    const timeslice = async () => (await host.driver.process(client.hostPid)).groups[0].timesliceUs;
    const before = await timeslice();
    await update("--weight", "300");
    await until("three times the time slice", async () => (await timeslice()) === 3 * before);
  });

  test("takes a value for each GPU, and lifts a limit", async () => {
    const { update } = await running({ memory: "2g" }, { gpus: [0, 2] });
    const limits = async (memory) =>
      JSON.parse((await update("--memory", memory, "--json")).stdout).gpus.map((g) => g.limitBytes);
    expect(await limits("1=4g")).toEqual([2 * GiB, 4 * GiB]);
    expect(await limits("max")).toEqual([null, null]);
  });

  test("refuses with the reason, and changes nothing", async () => {
    const { host, container, client, update } = await running({ memory: "2g" });
    const neighbour = await Container.start(host, { request: { memory: "70g", compute: "80" } });
    const refusals = [
      [await update("--memory", "20g"), 1, `${neighbour.id} holds 70 GiB`],
      [await update("--memory", "4g", "--compute", "30"), 1, "cannot reserve 30% of compute"],
      [await update("--memory", "8"), 2, "has no unit"],
      [await update("--memory", "4g", "--memory", "5g"), 2, "contradicts"],
      [await update(), 2, "nothing to change"],
      [await host.gpuslice("update", "nobody", "--weight", "5"), 1, 'no slice is called "nobody"'],
      [await host.run([...asNobody(host), "update", container.id, "--memory", "4g"]), 1, "sudo"],
    ] as const;
    for (const [result, code, words] of refusals) {
      expect(result).toMatchObject({ code, stderr: expect.stringContaining(words) });
    }
    expect(await client.must("nvml-memory 0")).toMatchObject({ total: 2 * GiB });
  });
});
