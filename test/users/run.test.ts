import { existsSync } from "node:fs";
import { expect, test } from "vitest";
import { guardLog, killOf, startAgentAsUnit } from "../agent/agent.js";
import { untilState } from "../sharing/checks.js";
import {
  Client,
  Container,
  CONTAINERS,
  describeWith,
  GiB,
  GPUSLICE,
  OUT_OF_MEMORY,
  outcome,
  until,
} from "../support/index.js";
import { configure, ps, refused, STATE, traces } from "../support/slice-checks.js";
import { as, asUid, runAs, sharedHost, SOCKET } from "./users.js";

const SMALL = ["--gpus", "0", "--memory", "2g"];
const untilNoTraces = (host) =>
  until("the slices' files to go", async () => (await traces(host)).length === 0);

describeWith(CONTAINERS, "gpuslice run without root", () => {
  test("is reserved, listed with its user, limited, and removed when it ends", async () => {
    const { host } = await sharedHost();
    const client = await runAs(host, "ann", ...SMALL, "--name", "job");
    expect((await client.must("context", "alloc 1g", "meminfo")).total).toBe(2 * GiB);
    expect((await client.ask("alloc 1g")).status).toBe(OUT_OF_MEMORY);
    for (const viewer of [[GPUSLICE], as("ben", "gpuslice")]) {
      const [slice] = await ps(host, viewer);
      expect(slice).toMatchObject({ name: "job", engine: "run", user: "ann", hostPid: client.pid });
      expect(slice.gpus[0].usedBytes).toBeGreaterThan(GiB);
    }
    const tooMuch = ["run", "--gpus", "0", "--memory", "78g", "--", "true"];
    for (const other of [[GPUSLICE], as("ben", "gpuslice")])
      expect(await host.run([...other, ...tooMuch])).toMatchObject(refused(/job/));
    expect((await client.end()).stderr).toBe("");
    await untilNoTraces(host);
    await until("its end to be in the history", async () =>
      (await host.must([GPUSLICE, "report", "--by", "slice", "--json"])).includes('"released"'),
    );
  });

  test("has files that only its user can write, and no directory that any user can", async () => {
    const { host } = await sharedHost();
    await runAs(host, "ann", ...SMALL);
    const [{ key }] = await ps(host);
    const usage = `${STATE}/slices/${key}/user/mount/usage`;
    const writable = async (name) =>
      (await host.run(as(name, "find", STATE, usage, "-writable", "!", "-type", "l"))).stdout;
    expect(await writable("ann")).toBe(`${SOCKET}\n${usage}\n`);
    expect(await writable("ben")).toBe(`${SOCKET}\n`);
  });

  test("is under its user's quota, also when several start at once", async () => {
    const { host } = await sharedHost({ quotas: { "*": { memory: "5g" }, "@cy": { slices: 0 } } });
    const starts = await Promise.allSettled([1, 2, 3, 4].map(() => runAs(host, "ann", ...SMALL)));
    const failures = starts.filter(({ status }) => status === "rejected");
    expect(failures.map(({ reason }: any) => reason.message)).toEqual(
      Array(2).fill(expect.stringMatching(/"ann".* 4 GiB of 5 GiB/)),
    );
    await runAs(host, "ben", ...SMALL);
    const command = ["gpuslice", "run", ...SMALL, "--", "true"];
    expect(await host.run(as("cy", ...command))).toMatchObject(refused(/group "cy"/));
    expect(await host.run([...asUid(61999), ...command])).toMatchObject(refused(/no account/));
  });

  test("is placed, and waits through a restart of the agent", async () => {
    const { host, agent } = await sharedHost();
    const big = ["--gpus", "auto", "--memory", "50g"];
    const [first, second] = [await runAs(host, "ann", ...big), await runAs(host, "ben", ...big)];
    const { uuid } = await second.must("device");
    expect((await first.must("device")).uuid).not.toBe(uuid);

    const run = (...flags) =>
      as("cy", "gpuslice", "run", ...big, ...flags, "--", "gpu-client", "device");
    expect(await host.run(run("--wait=1s"))).toMatchObject(refused(/gave up waiting: no room/));
    const waiter = outcome(host.spawn(run("--wait", "--name", "waiter")));
    expect(await untilState(host, "waiter", "waiting")).toMatchObject({ user: "cy" });
    agent.child.kill("SIGKILL");
    await agent.ended;
    await startAgentAsUnit(host);
    await second.end();
    const { code, stdout, stderr } = await waiter;
    expect([code, stderr]).toEqual([
      0,
      "gpuslice: waiting: no room for 50 GiB on any 1 of GPUs 0,1\n",
    ]);
    expect(JSON.parse(stdout).uuid).toBe(uuid);
  });

  test("is its user's to update, within the quota, and nobody else's", async () => {
    const { host } = await sharedHost({ quotas: { "*": { memory: "8g" } } });
    const client = await runAs(host, "ann", ...SMALL, "--name", "job");
    await runAs(host, "ben", ...SMALL, "--name", "job");
    const { id } = await Container.start(host, { request: { memory: "1g", user: "ann" } });
    const update = (name, slice, memory) =>
      host.run(as(name, "gpuslice", "update", slice, "--memory", memory));
    await client.must("context");
    expect((await client.ask("alloc 3g")).status).toBe(OUT_OF_MEMORY);
    expect((await update("ann", "job", "4g")).stdout).toBe("job on GPU 0: memory 2 GiB -> 4 GiB\n");
    await client.must("alloc 3g");
    expect(await update("ann", "job", "8g")).toMatchObject(refused(/quota/));
    expect(await update("ann", "job", "max")).toMatchObject(refused(/quota/));
    const [{ key }] = await ps(host);
    expect(await update("ben", key, "1g")).toMatchObject(refused(/not a slice that you started/));
    expect(await update("ann", id, "2g")).toMatchObject(refused(/not a slice that you started/));
    expect((await ps(host)).map(({ gpus }) => gpus[0].limitBytes / GiB)).toEqual([4, 2, 1]);
  });

  test("cannot take the name or key of another slice from the administrator", async () => {
    const { host } = await sharedHost();
    await host.client({}, [GPUSLICE, "run", ...SMALL, "--name", "web", "--"]);
    const [{ key }] = await ps(host);
    for (const name of ["web", key]) {
      await runAs(host, "ann", ...SMALL, "--name", name);
      expect(
        JSON.parse(await host.must([GPUSLICE, "update", name, "--weight=7", "--json"])).key,
      ).toBe(key);
    }
  });

  test.each([
    ["keeps its descriptors, but not the limiter", "env -u LD_PRELOAD gpu-client <&3 &"],
    ["closes its descriptors", "gpu-client <&3 100<&- &"],
  ])("lasts for a child that outlives the command and %s", async (_, script) => {
    const { host } = await sharedHost();
    const command = [
      "gpuslice",
      "run",
      ...SMALL,
      "--",
      "bash",
      "-c",
      `exec 3<&0; ${script} read <&4`,
    ];
    const fifo = `${host.dir}/fifo`;
    await host.must(["mkfifo", "-m", "666", fifo]);
    // The outer shell keeps the pipes open after the command has ended.
    const outer = ["bash", "-c", `"$@" 4<>${fifo}; exec sleep 600 >&- 2>&-`, "-"];
    const shell = host.spawn([...outer, ...as("ann", ...command)]);
    const child = await Client.over(shell, (pid) => pid);
    const [{ hostPid }] = await ps(host);
    await host.must(["sh", "-c", `echo >${fifo}`]);
    await until("the command to end", () => !existsSync(`/proc/${hostPid}`));
    await host.must([GPUSLICE, "run", ...SMALL, "--", "true"]); // removes every slice that has ended
    expect(await ps(host)).toMatchObject([{ user: "ann" }]);
    if (!script.includes("LD_PRELOAD")) {
      expect((await child.must("context", "meminfo")).total).toBe(2 * GiB);
      await child.must("alloc 4g raw");
      expect(await killOf(host, child.pid)).toMatchObject({ action: "kill" });
    } else child.signal("SIGKILL");
    await untilNoTraces(host);
    shell.kill("SIGKILL");
  });

  test("cannot update its slice while the agent is away, and says so", async () => {
    const { host, agent } = await sharedHost();
    await host.client({}, as("ann", "gpuslice", "run", "--name=job", ...SMALL, "--"));
    agent.child.kill("SIGKILL");
    await agent.ended;
    const { code, stderr } = await host.run(as("ann", "gpuslice", "update", "job", "--memory=3g"));
    expect([code, stderr]).toEqual([
      1,
      expect.stringMatching(/the agent.* is not running; try again/),
    ]);
  });

  test("is limited but not reserved while the agent is away or userSlices is off", async () => {
    const { host, agent } = await sharedHost();
    const command = as(
      "ann",
      "gpuslice",
      "run",
      ...SMALL,
      "--",
      "gpu-client",
      "context",
      "meminfo",
    );
    const expectReserved = async (isReserved: boolean) => {
      const { stdout, stderr } = await host.run(command);
      expect(stdout).toContain(`"total":${2 * GiB}`);
      expect(stderr).toMatch(isReserved ? /^$/ : /reserves nothing/);
    };
    const doctor = async () =>
      JSON.parse((await host.run(as("ann", "gpuslice", "doctor", "--json", "--no-proof"))).stdout);
    configure(host, {});
    await until("the socket to close", () => !existsSync(host.path(SOCKET)));
    await expectReserved(false);
    configure(host, { userSlices: true });
    await until("the socket to open", () => existsSync(host.path(SOCKET)));
    await expectReserved(true);
    expect(JSON.stringify(await doctor())).toContain('"check":"user slices","status":"ok"');

    agent.child.kill("SIGKILL");
    await agent.ended;
    await expectReserved(false);
    expect(JSON.stringify(await doctor())).toMatch(
      /"user slices","status":"fail".*agent is not running/,
    );
  });
});

describeWith(CONTAINERS, "the guard, among users without root", () => {
  test("stops a command's child that drops the limiter", async () => {
    const { host } = await sharedHost();
    const child = await host.client(
      {},
      as("ann", "gpuslice", "run", ...SMALL, "--", "sh", "-c", 'env -u LD_PRELOAD "$0"; true'),
    );
    const outside = await host.client({}, as("ann"));
    await outside.must("context", "alloc 8g");
    await child.must("context", "alloc 4g");
    expect(await killOf(host, child.pid)).toMatchObject({ action: "kill", limitBytes: 2 * GiB });
    await outside.must("pid");
  });

  test("does not count a process in another's slice, whatever it mounts or loads", async () => {
    const { host } = await sharedHost();
    const victims = [
      await runAs(host, "ann", ...SMALL),
      await (await Container.start(host, { request: { memory: "2g" } })).client(),
    ];
    for (const victim of victims) await victim.must("context", "alloc 1g");
    const intruders: Client[] = [];
    for (const { key } of await ps(host)) {
      const copy = `/mnt/gpuslice-run-1-1-1-${key}-x/lib`;
      const script = `mount -t tmpfs x /mnt; mkdir -p ${copy}; cp /usr/lib/*/libm.so.6 ${copy}
        mount -t tmpfs x /etc; mkdir /etc/.gpuslice; mount -t tmpfs gpuslice /etc/.gpuslice
        : >/etc/.gpuslice/limits; mount --bind ${STATE}/slices/${key}/limits /etc/.gpuslice/limits
        LD_PRELOAD=${copy}/libm.so.6 exec "$0"`;
      const intruder = await host.client({}, as("ben", "unshare", "-rm", "sh", "-ec", script));
      await intruder.must("context", "alloc 8g");
      intruders.push(intruder);
    }
    for (let round = 0; round < 2; round++) {
      const decoy = await runAs(host, "cy", ...SMALL, "--name", "decoy");
      await decoy.must("context", "alloc 4g raw");
      await killOf(host, decoy.pid);
    }
    expect(guardLog(host).map(({ name }) => name)).toEqual(["decoy", "decoy"]);
    for (const client of [...victims, ...intruders]) await client.must("pid");
  });
});
