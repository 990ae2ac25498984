/** Swap when the agent dies, or a slice that should move dies, is paused or has no host RAM. */
import { readFileSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { startAgentAsUnit } from "../agent/agent.js";
import { CONTAINERS, describeWith, MiB, until } from "../support/index.js";
import { cgroupV1 } from "../support/needs.js";
import { BLOCK_BYTES, LARGE, Program, SMALL, swapHost } from "./agent-host.js";

/** `out` is partly in host RAM, and needs `resident` to make room. */
async function pair(swap = {}) {
  const { host, agent } = await swapHost(swap);
  const [out, resident] = [await Program.start(host, LARGE), await Program.start(host, LARGE)];
  const untilStalled = () => until("a copy to stall", () => host.driver.stalledCalls());
  return { host, agent, out, resident, untilStalled };
}

const notMoving = ({ name }: Program) =>
  new RegExp(`running from host RAM: slice \\W*${name}\\W* does not move out`);

describeWith(CONTAINERS, "a handover", () => {
  test("is finished by a new agent after kill -9", async () => {
    const { host, agent, out, resident, untilStalled } = await pair();
    await host.driver.inject("copyToHost", { stall: "before" }, { skip: 1 });
    const worked = out.work();
    await untilStalled();
    agent.child.kill("SIGKILL");
    await agent.ended;
    await host.driver.heal();
    await startAgentAsUnit(host);
    await worked;
    expect((await out.status()).state).toBe("resident");
    for (const program of [out, resident]) await program.check();
  });

  test.each(["outgoing", "incoming"])("survives kill -9 of the %s side", async (side) => {
    const { host, out, resident, untilStalled } = await pair();
    const [victim, survivor] = side === "outgoing" ? [resident, out] : [out, resident];
    const copy = side === "outgoing" ? "copyToHost" : "copyToGpu";
    await host.driver.inject(copy, { stall: "before" }, { pid: victim.client.hostPid });
    const worked = out.work().catch(() => undefined);
    await untilStalled();
    await victim.client.kill();
    await host.driver.heal();
    await worked;
    await survivor.work();
    await survivor.check();
    expect(await survivor.status()).toMatchObject({ state: "resident", swappedBytes: 0 });
  });
});

describeWith(CONTAINERS, "a slice that gets no room", () => {
  test("runs from host RAM while the agent is silent, and moves in once it is back", async () => {
    const { host, agent, out, resident } = await pair({ timeout: "3s" });
    agent.child.kill("SIGKILL");
    await agent.ended;
    await out.work();
    await out.untilReason(/running from host RAM: the agent is not running/);
    await out.check();
    await startAgentAsUnit(host);
    await out.untilState("resident");
    for (const program of [out, resident]) await program.check();
  });

  test("runs from host RAM while its neighbour is paused, and names it", async () => {
    const { out, resident } = await pair({ timeout: "3s" });
    await resident.container.runtime("pause", resident.name);
    await out.work();
    await out.untilReason(notMoving(resident));
    await resident.container.runtime("resume", resident.name);
    await out.untilState("resident");
    for (const program of [out, resident]) await program.check();
  });

  test("no longer blames a paused neighbour once the agent is gone", async () => {
    const { agent, out, resident } = await pair({ timeout: "3s" });
    await resident.container.runtime("pause", resident.name);
    await out.work();
    await out.untilReason(notMoving(resident));
    agent.child.kill("SIGKILL");
    await out.untilReason(/running from host RAM: the agent is not running/);
    await resident.container.runtime("resume", resident.name);
    await out.check();
  });

  test("starts another process within its limit, though a later neighbour took that room", async () => {
    const { host } = await swapHost({ timeout: "2s" });
    const large = await Program.start(host, 12, { request: { memory: "520m" } });
    const neighbour = await Program.start(host, LARGE);
    const second = await large.container.client();
    await second.must("context 0 small");
    await large.work();
    await large.untilReason(/running from host RAM: it does not fit beside/);
    expect((await large.status()).swappedBytes).toBeLessThan(6 * BLOCK_BYTES);
    await neighbour.work();
    await neighbour.check();
    await neighbour.container.remove();
    await large.untilState("resident");
    await large.check();
  });

  test("gets another's if the least recently used one is paused", async () => {
    const { host } = await swapHost();
    const [paused, other] = [await Program.start(host, SMALL), await Program.start(host, SMALL)];
    await paused.container.runtime("pause", paused.name);
    const late = await Program.start(host, SMALL);
    expect((await late.status()).state).toBe("resident");
    expect((await other.status()).swappedBytes).toBeGreaterThan(0);
    await paused.container.runtime("resume", paused.name);
    for (const program of [paused, other, late]) await program.check();
  });
});

describeWith([...CONTAINERS, cgroupV1], "a memory cgroup that has become too small", () => {
  test("keeps its slice on the card and alive, until it is raised", async () => {
    const { host } = await swapHost();
    const server = await Program.start(host, LARGE);
    const cgroup = /:memory:(.*)/.exec(
      readFileSync(`/proc/${server.container.pid}/cgroup`, "utf8"),
    )[1];
    const file = (name: string) => `/sys/fs/cgroup/memory${cgroup}/memory.${name}`;
    const usedBytes = Number(readFileSync(file("usage_in_bytes"), "utf8"));
    writeFileSync(file("limit_in_bytes"), String(usedBytes + 64 * MiB + 3 * BLOCK_BYTES));

    expect(await host.gpuslice("suspend", server.name)).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/stays suspended.*cannot free its GPU memory: .*RAM/),
    });
    expect((await server.status()).swappedBytes).toBeLessThan(LARGE * BLOCK_BYTES);
    expect(readFileSync(file("failcnt"), "utf8")).toBe("0\n");

    writeFileSync(file("limit_in_bytes"), "-1");
    await until(
      "it to be out",
      async () => (await server.status()).swappedBytes >= LARGE * BLOCK_BYTES,
    );
    expect((await host.gpuslice("resume", server.name)).code).toBe(0);
    await server.check();
  });
});
