import fc from "fast-check";
import { closeSync, openSync } from "node:fs";
import { connect, type Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { MAX_CONNECTIONS_PER_USER } from "../../hook/agent/socket/limits.js";
import { killOf, scrape } from "../agent/agent.js";
import { CONTAINERS, describeWith, GPUSLICE, type Host, until } from "../support/index.js";
import { ps, STATE, steady } from "../support/slice-checks.js";
import { brokenLines, createFor, SEED, updateOf } from "./requests.js";
import { as, firstSubuid, runAs, sharedHost, UIDS } from "./users.js";

const SMALL = ["--gpus", "0", "--memory", "2g"];

/** The kernel records the effective uid at connect(2), which Node calls at once. */
function connectAs(host: Host, uid: number): Socket {
  const directory = openSync(host.path(STATE), "r");
  process.seteuid(uid);
  try {
    return connect(`/proc/self/fd/${directory}/agent.sock`).on("error", () => undefined);
  } finally {
    process.seteuid(0);
    closeSync(directory);
  }
}

/** Null if the agent closed the connection and no reply could be read. */
function replyOn(socket: Socket): Promise<any> {
  let text = "";
  socket.on("data", (chunk) => (text += chunk));
  return new Promise((resolve) => socket.on("close", () => resolve(JSON.parse(text || "null"))));
}

function send(host: Host, uid: number, request: object) {
  const socket = connectAs(host, uid);
  socket.write(Buffer.isBuffer(request) ? request : JSON.stringify(request));
  socket.write("\n");
  return replyOn(socket);
}

describeWith(CONTAINERS, "the agent's socket", () => {
  test("takes the user and the holder from the kernel, and nothing else on trust", async () => {
    const { host } = await sharedHost();
    const [anns, bens] = [await host.client({}, as("ann")), await host.client({}, as("ben"))];
    const problemOf = async (uid, request) => (await send(host, uid, request)).error?.problem;
    const sound = createFor(anns.pid).create;
    const withContainer = (more) => ({
      create: { ...sound, container: { ...sound.container, ...more } },
    });
    for (const pid of [bens.pid, 1, process.pid])
      expect(await problemOf(UIDS.ann, createFor(pid))).toMatch(/is not yours/);
    for (const claim of [{ engine: "slurm" }, { id: "12" }, { cgroup: "/" }, { rootfs: "/" }])
      expect(await problemOf(UIDS.ann, withContainer(claim))).toMatch(/is not valid at/);
    const asBen = { create: { ...sound, request: { ...sound.request, user: "ben" } } };
    expect(await problemOf(UIDS.ann, asBen)).toMatch(/only root may charge/);
    expect(await problemOf(0, createFor(1))).toMatch(/no slices for root/);
    expect(await problemOf(firstSubuid("ann"), createFor(anns.pid))).toMatch(/no account/);
    expect(await ps(host)).toEqual([]);

    // The same id and name make a second slice, and do not join the first.
    const first = await send(host, UIDS.ann, createFor(anns.pid));
    const second = await send(host, UIDS.ben, createFor(bens.pid));
    expect(await problemOf(UIDS.ann, createFor(anns.pid))).toMatch(/has a slice already/);
    expect(await ps(host)).toMatchObject([
      { key: first.key, user: "ann", hostPid: anns.pid, cgroup: null },
      { key: second.key, user: "ben", hostPid: bens.pid, cgroup: null },
    ]);
  });

  test("lets no broken request harm the agent or another slice", async () => {
    const { host, agent } = await sharedHost();
    await runAs(host, "ann", ...SMALL);
    await runAs(host, "cy", ...SMALL);
    const [{ key }, bystander] = await ps(host);
    const holder = await host.client({}, as("ann"));
    const lines = brokenLines(createFor(holder.pid), updateOf(key), updateOf(bystander.key));
    const outcomes = new Set<string>();
    for (const line of fc.sample(lines, { seed: SEED, numRuns: 250 })) {
      const reply = await send(host, UIDS.ann, line);
      outcomes.add(reply?.error?.code ?? (reply?.key && "accepted"));
      expect(reply?.error?.code, `${line}: ${reply?.error?.problem}`).not.toBe("HOST_FAULT");
    }
    expect([...outcomes]).toEqual(expect.arrayContaining(["accepted", "BAD_REQUEST"]));
    expect(steady((await ps(host))[1])).toEqual(steady(bystander));
    expect(await scrape(host)).toContain('user="cy"');
    await host.must([GPUSLICE, "run", ...SMALL, "--", "true"]); // no record is damaged
    expect(agent.said()).toMatch(/^agent started[^\n]*\n$/);
  });

  test("refuses a request that is too long, drops idle connections, and serves others meanwhile", async () => {
    const { host } = await sharedHost();
    const long = connectAs(host, UIDS.ann);
    long.write(Buffer.alloc(17 << 10, " "));
    expect((await replyOn(long)).error.problem).toMatch(/is over 16 KiB/);

    const uids = Array.from(
      { length: MAX_CONNECTIONS_PER_USER + 5 },
      (_, at) => firstSubuid("ann") + at,
    );
    const idle = Promise.all(uids.map((uid) => replyOn(connectAs(host, uid))));
    await runAs(host, "ben", ...SMALL);
    const problems = (await idle).map(({ error }) => error.problem);
    expect(problems.filter((text) => /too many requests/.test(text))).toHaveLength(5);
    expect(problems.filter((text) => /within 5 s/.test(text))).toHaveLength(
      MAX_CONNECTIONS_PER_USER,
    );
  });

  test("answers a request that came in time, however long the agent was held up", async () => {
    const { host, agent } = await sharedHost();
    await runAs(host, "ann", ...SMALL);
    const [{ key }] = await ps(host);
    const connection = connectAs(host, UIDS.ann);
    await send(host, UIDS.ben, "{}"); // by its answer, the connection before it has been accepted
    agent.child.kill("SIGSTOP");
    await sleep(500);
    connection.write(`${JSON.stringify(updateOf(key))}\n`);
    await sleep(5000);
    agent.child.kill("SIGCONT");
    expect(await replyOn(connection)).toEqual({ key });
  });

  test("serves a user's update while another's request is stuck in the driver", async () => {
    const { host } = await sharedHost();
    await runAs(host, "ben", ...SMALL);
    const [{ key }] = await ps(host);
    const holder = await host.client({}, as("ann"));
    await host.driver.inject("memoryInfo", { stall: "before" });
    let isAnswered = false;
    const stuck = send(host, UIDS.ann, createFor(holder.pid)).finally(() => (isAnswered = true));
    await until(
      "the guard and the worker to stall",
      async () => (await host.driver.stalledCalls()) > 1,
    );
    expect(await send(host, UIDS.ben, updateOf(key))).toEqual({ key });
    expect(isAnswered).toBe(false);
    expect((await stuck).error.problem).toMatch(/driver/);
  });

  test.each([
    ["the state lock", `exec flock -F ${STATE}/private/lock sh -c 'echo held; read _'`],
    [
      "the name service",
      `mv /usr/bin/getent /run/getent; printf '#!/bin/sh\nflock /run/getent true\nexec /run/getent "$@"\n' >/usr/bin/getent
      chmod 755 /usr/bin/getent; exec flock -F /run/getent sh -c 'echo held; read _'`,
    ],
  ])("goes on guarding while a request waits for %s", async (_, script) => {
    const { host, agent } = await sharedHost();
    const offender = await runAs(host, "ben", ...SMALL);
    await offender.must("context");
    const holder = await host.client({}, as("ann"));
    const obstacle = host.spawn(["sh", "-ec", script]);
    await new Promise((resolve) => obstacle.stdout.once("data", resolve));
    let isAnswered = false;
    const reply = send(host, UIDS.ann, createFor(holder.pid)).finally(() => (isAnswered = true));
    const workers = ["pgrep", "-P", String(agent.child.pid), "-f", "agent-worker"];
    await until("a worker", async () => (await host.run(workers)).code === 0);
    await offender.must("alloc 4g raw");
    await killOf(host, offender.pid);
    expect(isAnswered).toBe(false);
    obstacle.stdin.end();
    expect(await reply).toEqual({ key: expect.any(String) });
  });
});
