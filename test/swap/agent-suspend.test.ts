/** `gpuslice suspend` and `resume` on the simulated card. */
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { CONTEXT_SET_UP_BYTES } from "../support/driver.js";
import { Container, CONTAINERS, describeWith, GPUSLICE, MiB, until } from "../support/index.js";
import { refused } from "../support/slice-checks.js";
import { program } from "../support/needs.js";
import { addUsers, as, runAs } from "../users/users.js";
import {
  checkBlocks,
  fillBlocks,
  LARGE,
  limitFor,
  Program,
  SMALL,
  swapHost,
} from "./agent-host.js";

describeWith(CONTAINERS, "suspend and resume", () => {
  test("stop a busy slice for longer than the timeout, and free its memory", async () => {
    const { host } = await swapHost({ timeout: "2s" });
    const job = await Program.start(host, SMALL);
    await job.train();
    expect(await host.gpuslice("suspend", job.name)).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(/: suspended, with \d+ MiB in host RAM and \d+ MiB left/),
      stderr: "",
    });
    expect((await job.truth()).usedBytes).toBeLessThanOrEqual(CONTEXT_SET_UP_BYTES + 8 * MiB);
    const { busyNs } = await job.truth();
    await sleep(3000);
    expect((await host.gpuslice("suspend", job.name)).code).toBe(0);
    expect([(await job.truth()).busyNs, (await job.status()).state]).toEqual([busyNs, "suspended"]);

    const steps = await job.steps();
    expect((await host.gpuslice("resume", job.name)).stdout).toContain("resumed");
    expect(await job.status()).toMatchObject({ swappedBytes: 0 });
    await until("it to go on", async () => (await job.steps()) > steps);
    await job.client.must("train stop");
    await job.check();
  });

  test("resume brings in an idle slice, at a neighbour's cost", async () => {
    const { host } = await swapHost();
    const first = await Program.start(host, LARGE);
    await host.must([GPUSLICE, "suspend", first.name]);
    const second = await Program.start(host, LARGE);
    await host.must([GPUSLICE, "resume", first.name]);
    expect((await first.status()).swappedBytes).toBe(0);
    expect((await second.status()).swappedBytes).toBeGreaterThan(0);
    for (const each of [first, second]) await each.check();
  });

  test("with no agent, suspend works and resume says what is missing", async () => {
    const { host, agent } = await swapHost();
    const server = await Program.start(host, SMALL);
    const plain = await Container.start(host, { request: { memory: "64m" } });
    agent.child.kill("SIGKILL");
    await agent.ended;
    await host.must([GPUSLICE, "suspend", server.name]);
    expect(await host.gpuslice("resume", server.name)).toMatchObject(
      refused(/no longer suspended, but the agent .* is not running/),
    );
    for (const command of ["suspend", "resume"])
      expect(await host.gpuslice(command, plain.id)).toMatchObject(refused(/does not swap/, 2));
  });

  test("resume fails if the slice no longer fits, and it moves in once it does", async () => {
    const { host } = await swapHost();
    const large = await Program.start(host, 16, { request: { memory: "520m" } });
    await host.must([GPUSLICE, "suspend", large.name]);
    const neighbour = await Program.start(host, SMALL);
    expect(await host.gpuslice("resume", large.name)).toMatchObject(
      refused(/no longer suspended, but does not fit beside .*; stop another slice/),
    );
    await neighbour.container.remove();
    await large.untilState("resident");
    await large.check();
  });

  test("work for the slice's own user, and for no other", async () => {
    const { host } = await swapHost({}, { userSlices: true });
    await addUsers(host);
    const client = await runAs(host, "ann", "--memory", limitFor(SMALL), "--swap", "--name", "job");
    const ids = await fillBlocks(client, SMALL);
    expect(await host.run(as("ben", "gpuslice", "suspend", "job"))).toMatchObject(
      refused(/not a slice that you started/),
    );
    await host.must(as("ann", "gpuslice", "suspend", "job"));
    expect((await host.driver.truth()).usedBytes).toBeLessThan(CONTEXT_SET_UP_BYTES + 24 * MiB);
    await host.must(as("ann", "gpuslice", "resume", "job"));
    await checkBlocks(client, ids);
  });
});

describeWith([...CONTAINERS, program("script")], "suspend on a terminal", () => {
  test("shows its progress", async () => {
    const { host } = await swapHost();
    const server = await Program.start(host, SMALL);
    await host.driver.inject("copyToHost", { stall: "before" });
    const child = host.spawn(["script", "-qec", `${GPUSLICE} suspend ${server.name}`, "/dev/null"]);
    let screen = "";
    child.stdout.on("data", (text) => (screen += text));
    await until("the progress", () => /moving out: 0 MiB of \d+ MiB/.test(screen));
    await host.driver.heal();
    await until("the result", () => screen.includes(`\r\x1b[K${server.name}: suspended`));
  });
});
