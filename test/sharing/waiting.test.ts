import { expect, test } from "vitest";
import { scrape, startAgent } from "../agent/agent.js";
import {
  Container,
  CONTAINERS,
  describeWith,
  GiB,
  GPUSLICE,
  outcome,
  testHost,
  until,
} from "../support/index.js";
import { expectRefusal, gpusliceAsUser, ps, traces } from "../support/slice-checks.js";
import { gpusInside, untilState } from "./checks.js";

const WAITER = { request: { gpus: "auto", memory: "50g", wait: "true" }, gpus: [0, 1] };

async function fullHost() {
  const host = await testHost({ gpus: 2 });
  const fill = (index: number) =>
    Container.start(host, { request: { memory: "70g" }, gpus: [index] });
  return { host, holders: [await fill(0), await fill(1)] };
}

describeWith(CONTAINERS, "a waiting container", () => {
  test("starts at once, blocks in its first GPU call, and goes on with the GPU that came free", async () => {
    const { host, holders } = await fullHost();
    await startAgent(host);
    const waiter = await Container.start(host, {
      ...WAITER,
      args: ["gpu-client", "device", "context", "meminfo", "hold"],
    });
    await until("its explanation", () => waiter.output().includes("waiting for room"));
    expect(await waiter.must(["echo", "exec works"])).toBe("exec works\n");
    const smi = waiter.exec(["nvidia-smi", "-L"]);

    const queue = {
      place: 1,
      reason: "no room for 50 GiB on any 1 of GPUs 0,1",
      limitBytes: 50 * GiB,
    };
    expect((await ps(host))[2]).toMatchObject({ state: "waiting", queue, gpus: [] });
    expect((await host.gpuslice("ps")).stdout).toMatch(
      new RegExp(`^1 +${waiter.id} .*no room for 50 GiB`, "m"),
    );
    expect((await host.gpuslice("top", "--once")).stdout).toContain(`1 waiting: ${waiter.id}`);
    expect(JSON.parse((await host.gpuslice("gpus", "--json")).stdout)).toMatchObject(
      Array(2).fill({ sliceCount: 1, reservedBytes: 70 * GiB }),
    );
    expect(await scrape(host)).toMatch(/^gpuslice_waiting_slices 1$/m);
    expect((await host.gpuslice("update", waiter.id, "--memory", "1g")).stderr).toMatch(
      /still waiting/,
    );
    expect(waiter.output().trim().split("\n")).toHaveLength(1);

    await holders[1].remove();
    await until("its program to go on", () => waiter.output().includes(`"total":${50 * GiB}`));
    expect(waiter.output()).toContain(`"count":1`);
    expect((await smi).stdout).toMatch(new RegExp(`^GPU 0: .*${host.gpu(1).uuid}\\)\n$`));
    expect(await gpusInside(waiter)).toEqual([host.gpu(1).uuid]);
  });

  test("gets an ordinary error at its deadline, and leaves the queue, with or without the agent", async () => {
    const { host, holders } = await fullHost();
    const agent = await startAgent(host);
    const waiter = await Container.start(host, {
      ...WAITER,
      request: { ...WAITER.request, wait: "2s" },
    });
    agent.child.kill("SIGKILL");
    const { code, stdout, stderr } = await waiter.exec(["gpu-client", "context"]);
    expect([code, JSON.parse(stdout).status]).toEqual([1, 100]);
    expect(stderr).toMatch(/gave up waiting[^\n]*\n$/);
    expect((await ps(host))[2]?.queue).toMatchObject({
      place: null,
      reason: "its deadline has passed",
    });

    await holders[0].remove();
    await Container.start(host, { ...WAITER, request: { gpus: "auto", memory: "50g" } });
  });

  test("needs the agent only if it has to wait, and keeps its place through the agent's restart", async () => {
    const { host, holders } = await fullHost();
    await (
      await Container.start(host, { ...WAITER, request: { ...WAITER.request, memory: "1g" } })
    ).remove();
    await expectRefusal(host, WAITER, /would have to wait .* agent .* is not running/);

    const agent = await startAgent(host);
    const waiters = [await Container.start(host, WAITER), await Container.start(host, WAITER)];
    agent.child.kill("SIGKILL");
    await agent.ended;
    await holders[0].remove();
    await startAgent(host);
    await untilState(host, waiters[0].id, "active");
    expect((await untilState(host, waiters[1].id, "waiting")).queue?.place).toBe(1);

    for (const container of [...waiters, holders[1]]) await container.remove();
    expect(await traces(host)).toEqual([]);
  });
});

describeWith(CONTAINERS, "run --wait", () => {
  const run = (...flags: string[]) => [
    "run",
    "--gpus",
    "auto",
    "--memory",
    "50g",
    ...flags,
    "--",
    "gpu-client",
    "device",
  ];

  test("says what it waits for, and needs no agent", async () => {
    const { host, holders } = await fullHost();
    const ended = outcome(host.spawn([GPUSLICE, ...run("--wait", "--name", "job")]));
    await untilState(host, "job", "waiting");
    await holders[1].remove();
    const { code, stdout, stderr } = await ended;
    expect(stderr).toBe("gpuslice: waiting: no room for 50 GiB on any 1 of GPUs 0,1\n");
    expect([code, JSON.parse(stdout).uuid]).toEqual([0, host.gpu(1).uuid]);
  });

  test("exits 1 at its deadline, and is refused to a user who cannot reserve", async () => {
    const { host } = await fullHost();
    expect(await host.gpuslice(...run("--wait=1s"))).toMatchObject({
      code: 1,
      stdout: "",
      stderr: expect.stringContaining("gave up waiting: no room"),
    });
    expect(await ps(host)).toHaveLength(2);
    expect((await host.run([...(await gpusliceAsUser(host)), ...run("--wait")])).stderr).toMatch(
      /takes root or the agent/,
    );
  });
});
