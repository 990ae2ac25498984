// An upgrade on a host in use: the earlier build's containers and agent run, and new slices of every
// kind then start beside those containers.
import { expect, test } from "vitest";
import { scrape, startAgentAsUnit } from "../agent/agent.js";
import { untilState } from "../sharing/checks.js";
import {
  Container,
  CONTAINERS,
  describeWith,
  EARLIER,
  earlierBuild,
  GPUSLICE,
  MiB,
  OUT_OF_MEMORY,
  outcome,
  testHost,
  until,
} from "../support/index.js";
import { configure, ps } from "../support/slice-checks.js";
import { CARD_BYTES, checkBlocks, fillBlocks, LARGE, Program } from "../swap/agent-host.js";
import { INSTALLED, tracesOfSlices } from "./installed.js";

const OLD_MIB = 160;
/** Beside the old slice and the new reservations, it holds one LARGE swapping slice and not two. */
const CARD = CARD_BYTES + 2 * OLD_MIB * MiB;

/** The earlier agent still runs, as it does until the package's script or the administrator restarts it. */
async function upgraded() {
  const host = await testHost({ gpus: [{ totalBytes: CARD, usableBytes: CARD }] });
  await host.must(["install", EARLIER, INSTALLED]);
  const start = (request: Record<string, string>) =>
    Container.start(host, { request, executable: INSTALLED });
  const old = await start({ memory: `${OLD_MIB}m`, compute: "30" });
  const client = await old.client();
  const ids = await fillBlocks(client, 1);
  const agent = host.spawn([INSTALLED, "agent"]);
  const agentEnded = outcome(agent);
  await until("the earlier agent", async () =>
    (await scrape(host).catch(() => "")).includes(old.id),
  );
  await host.must(["install", GPUSLICE, INSTALLED]);

  const restartAgent = async () => {
    agent.kill();
    await agentEnded;
    await startAgentAsUnit(host);
  };
  const expectOldLimit = async (mib: number) => {
    expect((await client.must("meminfo")).total).toBe(mib * MiB);
    const { free } = await client.must("meminfo");
    await client.must(`free ${(await client.must(`alloc ${free}`)).id}`);
    expect((await client.ask(`alloc ${free + 2 * MiB}`)).status).toBe(OUT_OF_MEMORY);
    await checkBlocks(client, ids);
    const listed = (await ps(host)).find(({ name }) => name === old.id);
    expect(listed).toMatchObject({ gpus: [{ limitBytes: mib * MiB, computePercent: 30 }] });
    await until("its metrics", async () =>
      new RegExp(`limit_bytes\\{.*${old.id}.*\\} ${mib * MiB}$`, "m").test(await scrape(host)),
    );
  };
  return { host, old, client, start, restartAgent, expectOldLimit };
}

describeWith([...CONTAINERS, earlierBuild], "after an upgrade under the agent", () => {
  test("what needs the new agent is refused until its restart, and the rest works", async () => {
    const { start, expectOldLimit } = await upgraded();
    await start({ memory: "100m", gpus: "auto", priority: "high", user: "ann" });
    await expect(start({ memory: "200m", swap: "true" })).rejects.toThrow(/agent/);
    await expect(start({ memory: "100%", wait: "true" })).rejects.toThrow(/agent/);
    await expectOldLimit(OLD_MIB);
  });

  test("a container stays limited, listed and resizable beside new slices of every kind", async () => {
    const { host, old, client, start, restartAgent, expectOldLimit } = await upgraded();
    configure(host, { swap: { hostMemory: "4g" } });
    await restartAgent();
    const fixed = [
      await start({ compute: "20" }),
      await start({ weight: "300" }),
      await start({ gpus: "auto", memory: "128m", priority: "high" }),
    ];
    const servers = [await Program.start(host, LARGE), await Program.start(host, LARGE)];
    expect((await servers[0].status()).swappedBytes).toBeGreaterThan(0);
    expect(await ps(host)).toMatchObject([
      { name: old.id, state: "active", canYield: false, swap: null },
      { gpus: [{ computePercent: 20 }] },
      { gpus: [{ weight: 300 }] },
      { priority: "high", gpus: [{ limitBytes: 128 * MiB }] },
      ...servers.map(({ name }) => ({ name, swap: expect.any(Object) })),
    ]);
    await expectOldLimit(OLD_MIB);

    // Only moving the swapping slices out makes room for this.
    const before = (await host.driver.truth()).usedBytes;
    expect(before + 2 * OLD_MIB * MiB).toBeGreaterThan(CARD - 128 * MiB);
    await host.must([INSTALLED, "update", old.id, `--memory=${OLD_MIB + 140}m`]);
    await expectOldLimit(OLD_MIB + 140);
    for (const server of servers) {
      await server.work();
      await server.check();
    }

    const waiter = await start({ compute: "60", wait: "true" }); // the caps of 30 and 20 leave 50
    expect((await ps(host)).at(-1)).toMatchObject({ name: waiter.id, state: "waiting" });
    await host.must([INSTALLED, "update", old.id, "--compute=20"]);
    await untilState(host, waiter.id, "active");
    await client.must("hog");
    await until("a pause", async () => (await ps(host))[0].gpus[0].throttledSeconds > 0);

    for (const each of [old, waiter, ...fixed, ...servers.map(({ container }) => container)])
      await each.remove();
    expect(await tracesOfSlices(host)).toEqual([]);
  });
});
