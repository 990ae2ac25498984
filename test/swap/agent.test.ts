/** The agent moves swapping slices on the simulated card, and their memory stays intact. */
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { guardLog } from "../agent/agent.js";
import { CONTEXT_SET_UP_BYTES } from "../support/driver.js";
import { Container, CONTAINERS, describeWith, MiB, until } from "../support/index.js";
import { BLOCK_BYTES, LARGE, Program, SMALL, swapHost } from "./agent-host.js";

describeWith(CONTAINERS, "swapping slices under the agent", () => {
  test("three servers that do not fit answer rightly in any order, and the guard kills none", async () => {
    const { host, agent } = await swapHost({}, { guard: "kill" });
    const servers = [await Program.start(host, SMALL), await Program.start(host, SMALL)];
    for (const server of servers)
      expect((await server.truth()).copiedToHostBytes).toBeLessThan(BLOCK_BYTES);
    servers.push(await Program.start(host, SMALL));
    expect((await servers[0].status()).swappedBytes).toBeGreaterThan(0);
    expect((await servers[1].status()).swappedBytes).toBe(0);

    for (const at of [0, 1, 2, 2, 0, 2, 1, 0, 1, 2]) await servers[at].work();
    await Promise.all(servers.map((server) => server.work()));
    for (const server of servers) {
      await server.check();
      expect((await server.status()).in.bytes).toBeGreaterThanOrEqual(BLOCK_BYTES);
      expect((await server.truth()).gpuFaults).toBe(0);
    }
    expect(guardLog(host)).toEqual([]);
    expect(agent.said()).not.toContain("cannot");
  });

  test("two busy jobs take turns, while a slice without swap gets every allocation", async () => {
    const { host } = await swapHost();
    const reserved = await Container.start(host, { request: { memory: "96m" } });
    const neighbour = await reserved.client();
    await neighbour.must("context 0 bare");
    const jobs = [await Program.start(host, LARGE), await Program.start(host, LARGE)];
    for (const job of jobs) await job.train();

    const turns = [0, 0];
    const steps = [0, 0];
    let running = -1;
    await until(
      "three turns of each",
      async () => {
        await neighbour.must(`free ${(await neighbour.must("alloc 96m")).id}`);
        for (const [at, job] of jobs.entries()) {
          const before = steps[at];
          steps[at] = await job.steps();
          if (steps[at] === before || running === at) continue;
          running = at;
          turns[at]++;
        }
        return Math.min(...turns) >= 3;
      },
      100_000,
    );
    for (const job of jobs) {
      await job.client.must("train stop");
      await job.check();
      expect((await job.status()).out.moves).toBeGreaterThanOrEqual(2);
    }
  });

  test("a lower class waits behind a higher one for longer than the timeout", async () => {
    const { host } = await swapHost({ timeout: "4s" });
    const high = await Program.start(host, LARGE, { request: { priority: "high" } });
    const normal = await Program.start(host, LARGE);
    await normal.train();
    await high.train();
    await normal.untilReason(
      new RegExp(`waiting for room: slice \\W*${high.name}\\W* has a higher`),
    );
    const steps = await normal.steps();
    await sleep(5000);
    expect([await normal.steps(), (await normal.status()).state]).toEqual([steps, "waiting"]);
    expect(await high.steps()).toBeGreaterThan(0);

    await high.client.must("train stop");
    await until("the lower class to go on", async () => (await normal.steps()) > steps);
    await normal.client.must("train stop");
    for (const program of [normal, high]) await program.check();
  });

  test("swap.idleAfter moves an idle slice out, and work brings it back", async () => {
    const { host } = await swapHost({ idleAfter: "2s" });
    const server = await Program.start(host, SMALL);
    await until("it to be out", async () => {
      const { residentBytes, unmovableBytes } = await server.status();
      return residentBytes === unmovableBytes;
    });
    expect((await server.truth()).usedBytes).toBeLessThanOrEqual(CONTEXT_SET_UP_BYTES + 8 * MiB);
    await server.work();
    expect((await server.truth()).copiedToGpuBytes).toBeGreaterThanOrEqual(SMALL * BLOCK_BYTES);
    await server.check();
  });
});
