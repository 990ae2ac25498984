/** A reservation beside a swapping slice that fills the simulated card. */
import { expect, test } from "vitest";
import { untilState } from "../sharing/checks.js";
import {
  type Client,
  Container,
  CONTAINERS,
  describeWith,
  GiB,
  GPUSLICE,
  type Host,
  outcome,
  until,
} from "../support/index.js";
import { configure, expectRefusal, ps, refused } from "../support/slice-checks.js";
import { limitsOf, smallHost, startSwapping } from "./admission-host.js";

/** Two slices of 2 GiB, which hold 1.75 GiB each of the 4. A reservation of 1.5 GiB needs a move. */
async function fullHost(swap = {}) {
  const { host, killAgent } = await smallHost(swap);
  const fillers = [await startSwapping(host, "2g"), await startSwapping(host, "2g")];
  for (const filler of fillers) await (await filler.client()).must("context", "alloc 1280m");
  const everyFiller = (verb: string) =>
    Promise.all(fillers.map((each) => each.runtime(verb, each.id)));
  const named = new RegExp(
    `slice \\W*(${fillers.map(({ id }) => id).join("|")})\\W* did not make room`,
  );
  return { host, killAgent, everyFiller, named };
}

const RESERVATION = { request: { memory: "1536m" } };
const fill = (client: Client) => client.must("context", ...Array(10).fill("alloc 100m"));
const reservedBytes = async (host: Host) =>
  JSON.parse(await host.must([GPUSLICE, "gpus", "--json"]))[0].reservedBytes;

describeWith(CONTAINERS, "a reservation beside swapping slices", () => {
  test("makes room with the agent killed, and none of its allocations fails", async () => {
    const { host, killAgent } = await fullHost();
    await killAgent();
    const container = await Container.start(host, RESERVATION);
    expect((await host.driver.truth()).usedBytes).toBeLessThanOrEqual(2.5 * GiB);
    await fill(await container.client());
  });

  test("is rolled back if the slices that should move are paused", async () => {
    const { host, everyFiller, named } = await fullHost({ timeout: "1s" });
    await everyFiller("pause");
    await expectRefusal(host, RESERVATION, named);
    expect(await reservedBytes(host)).toBe(0);
    await everyFiller("resume");
  });

  test("keeps its old limit until a raise has room, and for good if none is made", async () => {
    const { host, killAgent, everyFiller, named } = await fullHost({ timeout: "1s" });
    await killAgent();
    await everyFiller("pause");
    const container = await Container.start(host, { request: { memory: "256m" } });
    const raise = () => host.gpuslice("update", container.id, "--memory", "1536m", "--weight", "7");
    expect(await raise()).toMatchObject(refused(named));
    expect((await ps(host))[2].gpus).toMatchObject([{ limitBytes: GiB / 4, weight: 100 }]);

    configure(host, { swap: { hostMemory: "8g", timeout: "80s" } });
    const raised = raise();
    await until("the raise to be reserved", async () => (await reservedBytes(host)) === 1.5 * GiB);
    expect((await limitsOf(host, container.id)).limit).toBe(GiB / 4);
    await everyFiller("resume");
    expect((await raised).stdout).toContain("memory 0.25 GiB -> 1.5 GiB, weight 100 -> 7");
    await fill(await container.client());
  });

  test("goes back to the queue while no room is made, and starts once it is", async () => {
    const { host, everyFiller, named } = await fullHost({ timeout: "2s" });
    await everyFiller("pause");
    const holder = await Container.start(host, { request: { compute: "90" } });
    const waiter = await Container.start(host, {
      request: { ...RESERVATION.request, compute: "90", wait: "true" },
      args: ["gpu-client", "context", "alloc 1000m", "meminfo", "hold"],
    });
    await holder.remove();
    await until("its reason", async () => named.test((await ps(host))[2]?.queue?.reason ?? ""));
    expect(waiter.output()).not.toContain("status");
    await everyFiller("resume");
    await until("its program", () => waiter.output().includes(`"total":${1.5 * GiB}`));
    expect(waiter.output()).not.toMatch(/"status":[1-9]/);
  });

  test("under run --wait makes room for itself, with no agent", async () => {
    const { host, killAgent } = await fullHost();
    await killAgent();
    const holder = await Container.start(host, { request: { compute: "90" } });
    const run = ["run", "--memory", "1536m", "--compute", "90", "--wait", "--name", "job", "--"];
    const ended = outcome(host.spawn([GPUSLICE, ...run, "gpu-client", "context", "alloc 1000m"]));
    await untilState(host, "job", "waiting");
    await holder.remove();
    expect((await ended).code).toBe(0);
  });
});
