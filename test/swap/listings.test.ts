/** What the listings, the metrics and the report say of slices that swap on the simulated card. */
import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { expect, test } from "vitest";
import { scrape, startAgent, valueOf } from "../agent/agent.js";
import {
  CACHE,
  Container,
  CONTAINERS,
  describeWith,
  GPUSLICE,
  type Host,
  MiB,
  program,
  testHost,
  until,
} from "../support/index.js";
import { asNobody } from "../support/nobody.js";
import { configure, ps } from "../support/slice-checks.js";

const PROMTOOL = join(CACHE, "promtool");
const CARD_BYTES = 512 * MiB;
const SWAPPING = { memory: "320m", swap: "true" };

async function smallHost(swap = {}) {
  const host = await testHost({ gpus: [{ totalBytes: CARD_BYTES, usableBytes: CARD_BYTES }] });
  configure(host, { reservedMemory: "0", swap: { hostMemory: "2g", ...swap } });
  return { host, agent: await startAgent(host) };
}

async function start(host: Host, name: string, request: Record<string, string>, blocks = 0) {
  const annotations = { "nerdctl/name": name };
  const container = await Container.start(host, { request, annotations });
  const client = await container.client();
  await client.must("context 0 small");
  for (let done = 0; done < blocks; done++) await client.must("alloc 32m");
  return { container, client };
}

const text = (host: Host, ...args: string[]) => host.must([...asNobody(host), ...args]);
const json = async (host: Host, ...args: string[]) =>
  JSON.parse(await text(host, ...args, "--json"));
const statusOf = async (host: Host, wanted: string) =>
  (await ps(host)).find(({ name }) => name === wanted);

describeWith([...CONTAINERS, program(PROMTOOL)], "swap, as an operator sees it", () => {
  test("every view of a suspended slice agrees with the driver", async () => {
    const { host } = await smallHost();
    const chat = await start(host, "chat", SWAPPING, 2);
    await start(host, "plain", { memory: "128m" });
    const { usedBytes: allBytes } = await host.driver.process(chat.client.hostPid);
    await host.must([GPUSLICE, "suspend", "chat"]);
    const { usedBytes: residentBytes } = await host.driver.process(chat.client.hostPid);
    const swappedBytes = allBytes - residentBytes;
    expect(swappedBytes).toBeGreaterThanOrEqual(64 * MiB);
    const memory = { residentBytes, unmovableBytes: residentBytes, swappedBytes };
    const [resident, swapped] = [residentBytes, swappedBytes].map((bytes) => `${bytes / MiB} MiB`);
    const sizes = `${resident} +${swapped} +${resident}`;

    const [slice, plain] = await json(host, "ps");
    expect(slice).toMatchObject({
      state: "suspended",
      swap: { state: "suspended", problem: null, out: { bytes: swappedBytes }, in: { moves: 0 } },
      gpus: [{ usedBytes: allBytes, swap: memory }],
    });
    const { hostBytes, out } = slice.swap;
    expect([hostBytes >= swappedBytes, out.moves > 0]).toEqual([true, true]);
    expect(plain).toMatchObject({ swap: null, gpus: [{ swap: null }] });
    expect(await text(host, "ps")).toMatch(new RegExp(`^chat +0 +suspended +${sizes} `, "m"));
    expect(await text(host, "ps", "-f", "swap=false")).not.toMatch(/SWAPPING|chat/);
    for (const filter of ["swap=true", "state=suspended"])
      expect(await text(host, "ps", "-q", "-f", filter, "-f", "gpu=0")).toBe(`${slice.id}\n`);

    const inspected = await text(host, "inspect", "chat");
    expect(inspected).toMatch(new RegExp(`^ +swapped +${swapped}$`, "m"));
    expect(inspected).toMatch(new RegExp(`^moves out +${out.moves} \\(${swapped} in `, "m"));
    expect(await text(host, "top")).toMatch(/^ {2}chat +#+-+\.+ .*\n {4}suspended: 0\.1 GiB res/m);
    expect((await json(host, "gpus"))[0]).toMatchObject({
      ...{ reservedBytes: 128 * MiB, outsideBytes: 0 },
      swap: { sliceCount: 1, limitBytes: 320 * MiB, ...memory },
    });
    expect(await text(host, "gpus")).toMatch(new RegExp(`^0 +1 +320 MiB +${sizes}$`, "m"));

    const metrics = await scrape(host);
    const checked = spawnSync(PROMTOOL, ["check", "metrics"], { input: metrics, encoding: "utf8" });
    expect(checked.status, checked.stderr).toBe(0);
    const own = (name: string, label = "") => valueOf(metrics, `slice_${name}`, '"chat"', label);
    expect({
      residentBytes: own("memory_resident_bytes"),
      unmovableBytes: own("memory_unmovable_bytes"),
      swappedBytes: own("memory_swapped_bytes"),
    }).toEqual(memory);
    expect(own("swap_moved_bytes_total", '"out"')).toBe(swappedBytes);
    expect([own("swap_state", '"suspended"'), own("swap_state", '"resident"')]).toEqual([1, 0]);
    expect(metrics).not.toMatch(/_swap.*"plain"/);

    const reported = async () =>
      (await json(host, "report", "--by=slice")).rows.find(({ name }) => name === "chat");
    expect((await reported()).swap.selfReported).toMatchObject({ ...memory, movesOut: out.moves });
    await chat.container.remove();
    expect(await reported()).toMatchObject({
      end: "released",
      swap: { selfReported: { movesOut: out.moves, movedBytes: swappedBytes, swappedBytes: 0 } },
    });
  });

  test("a wait is shown with its cause, and so is running from host RAM", async () => {
    const { host, agent } = await smallHost({ timeout: "3s" });
    const batch = await start(host, "batch", { ...SWAPPING, priority: "low" }, 6);
    const urgent = await start(host, "urgent", SWAPPING, 6);
    await urgent.client.must("hog");
    await batch.client.must("launch 1000");
    const shows = (line: RegExp) => until(`${line}`, async () => line.test(await text(host, "ps")));
    await shows(/^batch: waiting for room: slice "urgent" has a higher priority \(\S+ so far\)$/m);
    expect(await statusOf(host, "batch")).toMatchObject({
      idleSeconds: 0,
      swap: { state: "waiting" },
    });
    await until("the wait to be counted", async () => {
      return valueOf(await scrape(host), "slice_swap_waited_seconds_total", '"batch"') > 0;
    });

    await batch.client.must("hog");
    agent.child.kill("SIGKILL");
    await shows(
      /^batch +0 +from-host [^]*^batch: running from host RAM: the agent is not running/m,
    );
  });

  test("a move that fails is shown with its cause", async () => {
    const { host } = await smallHost({ timeout: "3s" });
    // The limiter copies its test pattern as soon as it has memory that could move.
    await host.driver.inject("copyToHost", { corrupt: true });
    await start(host, "chat", SWAPPING, 1);
    expect(await host.gpuslice("suspend", "chat")).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/cannot free its GPU memory: a test pattern came back/),
    });
    expect(await text(host, "ps")).toMatch(/^chat: cannot be moved: a test pattern came back/m);
    expect(valueOf(await scrape(host), "slice_swap_failing", '"chat"')).toBe(1);
  });

  test("a slice that does not swap shows how long it has been idle", async () => {
    const host = await testHost({ gpus: 1 });
    await startAgent(host);
    const { client } = await start(host, "plain", { memory: "1g" });
    const idleSeconds = async () => (await statusOf(host, "plain")).idleSeconds;
    await until("two idle seconds", async () => (await idleSeconds()) >= 2);
    expect(await text(host, "inspect", "plain")).toMatch(/^idle +[1-9]\d*s$/m);
    expect(valueOf(await scrape(host), "slice_idle_seconds", '"plain"')).toBeGreaterThanOrEqual(2);

    const workBeganMs = Date.now();
    await client.must("hog");
    await until("its work to show", async () => {
      return (await idleSeconds()) * 1000 <= Date.now() - workBeganMs;
    });
    expect(await text(host, "ps")).toMatch(/ IDLE +PIDS[^\n]*\nplain [^\n]*\n$/);
  });
});
