import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import {
  Container,
  CONTAINERS,
  describeWith,
  GiB,
  GPUSLICE,
  testHost,
  until,
} from "../support/index.js";
import { asNobody } from "../support/nobody.js";
import { HISTORY, reboot, rowsOf, saved } from "./history.js";

const ALICE = { request: { memory: "2g", user: "alice" } };

async function timed(action) {
  const fromMs = Date.now();
  await action();
  return [fromMs, Date.now()];
}

function expectWithin(value, [low, high]) {
  expect(value).toBeGreaterThanOrEqual(low);
  expect(value).toBeLessThanOrEqual(high);
}

describeWith(CONTAINERS, "the history", () => {
  test("follows a slice from its start, through a resize, past a reboot, for any user", async () => {
    const host = await testHost();
    const container = await Container.start(host, ALICE);
    const client = await container.client();
    await client.must("context 0 bare", "alloc 1g");
    await client.ask("alloc 6g");
    expect(await rowsOf(host)).toMatchObject([{ user: "alice", end: "running", endedAt: null }]);
    const resize = await timed(() =>
      host.must([GPUSLICE, "update", container.id, "--memory", "64g"]),
    );
    await sleep(1000);
    const removal = await timed(() => container.remove());
    await saved(host);
    await reboot(host);

    const rows = await rowsOf(host, "slice", asNobody(host));
    const selfReported = { peakBytes: GiB, refusedAllocations: 1 };
    expect(rows).toMatchObject([
      { id: container.id, end: "released", limitBytes: 64 * GiB, selfReported },
    ]);
    const [startMs, endMs] = [rows[0].createdAt, rows[0].endedAt].map(Date.parse);
    const gibHours = (resizeMs) => (2 * (resizeMs - startMs) + 64 * (endMs - resizeMs)) / 3.6e6;
    expectWithin(endMs, removal);
    expectWithin(rows[0].reservedGibHours, resize.map(gibHours).reverse());
  });

  test("ends a slice that a reboot cut off when it was last seen, and counts it once", async () => {
    const host = await testHost();
    const container = await Container.start(host, ALICE);
    await (await container.client()).must("context 0 bare", "alloc 1g");
    await saved(host);
    const seen = await timed(async () => {
      await host.must([GPUSLICE, "update", container.id, "--weight", "50"]);
      await saved(host);
    });
    await reboot(host);
    const rows = await rowsOf(host);
    expect(rows).toMatchObject([{ end: "reboot", selfReported: { peakBytes: GiB } }]);
    expectWithin(Date.parse(rows[0].endedAt), seen);

    process.kill(container.pid, "SIGKILL");
    await container.remove();
    await (await Container.start(host, ALICE)).remove();
    await saved(host);
    expect(await rowsOf(host)).toMatchObject([rows[0], { end: "released" }]);
  });

  test("is saved by the agent while nothing starts or stops", async () => {
    const host = await testHost();
    await Container.start(host, ALICE);
    await saved(host);
    const startedMs = Date.now();
    const agent = host.spawn([GPUSLICE, "agent", "--listen", "none"]);
    await until("a checkpoint", async () => {
      const lines = await host.run(["sh", "-c", `cat ${HISTORY}/running-*.jsonl`]);
      return lines.code === 0 && JSON.parse(lines.stdout).endMs > startedMs;
    });
    agent.kill();
    await saved(host);
    await reboot(host);
    expectWithin(Date.parse((await rowsOf(host))[0].endedAt), [startedMs, Date.now()]);
  });

  test("has the true end of a container whose slice another start removed", async () => {
    const host = await testHost();
    const container = await Container.start(host, ALICE);
    await saved(host);
    const killedMs = Date.now();
    process.kill(container.pid, "SIGKILL");
    await until("its end", async () => (await rowsOf(host))[0].end === "unobserved");
    await Container.start(host, ALICE);
    await saved(host);
    await container.remove();
    const row = (await rowsOf(host)).find(({ id }) => id === container.id);
    expect(row.end).toBe("released");
    expectWithin(Date.parse(row.endedAt), [killedMs, Date.now()]);
  });

  test("ends a command when it last used the GPU, and not when it is found dead", async () => {
    const host = await testHost({ gpus: 1 });
    const command = ["gpu-client", "context", "load 1000 1000", "sleep 4000"];
    await host.must([GPUSLICE, "run", "--memory", "2g", "--", ...command]);
    const endedMs = Date.now();
    await sleep(1500);
    await Container.start(host, ALICE);
    const [row] = await rowsOf(host);
    expect(row).toMatchObject({ engine: "run", user: "root", end: "unobserved" });
    expectWithin(Date.parse(row.endedAt), [endedMs - 1500, endedMs]);
    expect(row.selfReported.gpuHours).toBeGreaterThan(0);
  });

  test("charges refusals and waiting to their user, and a bad request to nobody", async () => {
    const host = await testHost({ gpus: 1 });
    const big = await Container.start(host, { request: { memory: "100%", user: "alice" } });
    for (const memory of ["8g", "500g", "8"])
      await Container.run(host, { request: { memory, user: "bob" } });
    const waiter = host.gpuslice(
      "run",
      "--user",
      "carol",
      "--memory",
      "8g",
      "--wait=60s",
      "--",
      "true",
    );
    await until("the queue", async () => (await rowsOf(host)).some(({ end }) => end === "waiting"));
    await sleep(500);
    await big.remove();
    expect((await waiter).code).toBe(0);
    const users = Object.fromEntries((await rowsOf(host, "user")).map((row) => [row.user, row]));
    expect(Object.keys(users).sort()).toEqual(["alice", "bob", "carol"]);
    expect(users.bob).toMatchObject({ slices: 0, refusedRequests: 2, reservedGibHours: 0 });
    expect(users.carol.waitedSeconds).toBeGreaterThan(0.5);
    expect(users.alice.waitedSeconds).toBe(0);
  });
});
