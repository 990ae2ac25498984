// Nothing releases a reservation that it cannot prove dead, and nothing blocks a host for ever.
import { once } from "node:events";
import * as fs from "node:fs";
import { expect, test } from "vitest";
import {
  Container,
  CONTAINERS,
  describeWith,
  GiB,
  GPUSLICE,
  type Host,
  OUT_OF_MEMORY,
  testHost,
  until,
} from "../support/index.js";
import {
  AS_USER,
  expectRefusal,
  expectTwoGib,
  gpusliceAsUser,
  ps,
  startLimited,
  STATE,
  traces,
} from "../support/slice-checks.js";

const LARGE = { memory: "60g" };
const OWN_PIDS = ["unshare", "--pid", "--fork", "--mount-proc", "--propagation=unchanged"];
const OTHER_CLOCK = ["unshare", "--time", "--fork", "--boottime=1000"];
const inInitialNamespace = fs.readlinkSync("/proc/self/ns/pid") === "pid:[4026531836]";

const runSlice = (memory: string, ...command: string[]) => [
  GPUSLICE,
  "run",
  "--name=job",
  `--memory=${memory}`,
  "--",
  ...command,
];

async function recordOf(host: Host): Promise<string> {
  return `${STATE}/slices/${(await ps(host))[0].key}/record.json`;
}

function edit(host: Host, path: string, change: (text: string) => string): void {
  host.write(path, change(fs.readFileSync(host.path(path), "utf8")));
}

describeWith(CONTAINERS, "a command in other namespaces", () => {
  test.each([
    ["PID", OWN_PIDS],
    ["time", OTHER_CLOCK],
  ])("counts and keeps the host's slices: %s", async (_, prefix) => {
    const host = await testHost({ gpus: 1 });
    const container = await Container.start(host, { request: LARGE });
    const inside = await host.run([...prefix, ...runSlice("60g", "true")]);
    expect(inside.stderr).toContain(`${container.id} holds 60 GiB`);
    expect(await ps(host, [...prefix, GPUSLICE])).toMatchObject([{ name: container.id }]);
    expect(await ps(host)).toMatchObject([{ name: container.id, isUsageReadable: true }]);
  });

  test.each([
    ["PID", OWN_PIDS],
    ["time", OTHER_CLOCK],
  ])("has its own slice kept by the host until it ends: %s", async (kind, prefix) => {
    const host = await testHost({ gpus: 1 });
    const client = await host.client({}, [...prefix, ...runSlice("60g")]);
    await client.must("context");
    await expectRefusal(host, { request: LARGE }, /job holds 60 GiB/);
    const record = await recordOf(host);

    await client.end();
    if (kind === "PID" && !inInitialNamespace) {
      expect((await host.gpuslice("ps")).stderr).toContain(`remove ${record}`);
      await host.must(["rm", record]);
    }
    await (await Container.start(host, { request: LARGE })).remove();
    expect(await traces(host)).toEqual([]);
  });

  test("keeps the files of a user's `run` in a shared directory", async () => {
    const host = await testHost({ gpus: 1 });
    await host.must(["mkdir", "-m", "1777", "/run/shared"]);
    const run = [...(await gpusliceAsUser(host)), "run", "--quiet", "--memory=2g", "--"];
    const options = { env: { TMPDIR: "/run/shared" } };
    const client = await host.client(options, run);
    await client.must("pid");
    await host.must([...OWN_PIDS, ...run, "true"], options);
    await client.must("exec");
    await expectTwoGib(client);
  });

  test("is refused where /proc is another PID namespace's", async () => {
    const host = await testHost({ gpus: 1 });
    const { stderr } = await host.run(["unshare", "--pid", "--fork", ...runSlice("2g", "true")]);
    expect(stderr).toMatch(/\/proc belongs to another PID namespace.*--mount-proc/);
  });
});

describeWith(CONTAINERS, "a child that outlives `run`", () => {
  const orphan = async (host: Host, ...wrapper: string[]) => {
    const script = `${wrapper.join(" ")} sleep 999 </dev/null >/dev/null 2>&1 & echo $!`;
    const pid = Number(await host.must(runSlice("60g", "sh", "-c", script)));
    await until("sleep", () => fs.readFileSync(`/proc/${pid}/comm`, "utf8") === "sleep\n");
    return pid;
  };

  test("keeps the slice from a mount namespace of its own", async () => {
    const host = await testHost({ gpus: 1 });
    const pid = await orphan(host, "unshare", "--mount");
    await expectRefusal(host, { request: LARGE }, /job holds 60 GiB/);
    process.kill(pid, "SIGKILL");
    await until("the slice to end", async () => (await ps(host)).length === 0);
  });

  test("is listed for a user from whom hidepid hides it", async () => {
    const host = await testHost({ gpus: 1 });
    await orphan(host);
    const hiding = [
      "unshare",
      "--mount",
      "sh",
      "-c",
      'mount -t proc -o hidepid=2 proc /proc && exec "$@"',
      "-",
    ];
    expect(await ps(host, [...hiding, ...(await gpusliceAsUser(host))])).toMatchObject([
      { name: "job" },
    ]);
  });

  test("cannot be imitated by a user who mounts the limits file", async () => {
    const host = await testHost({ gpus: 1 });
    const client = await host.client({}, runSlice("60g"));
    await client.must("context");
    const script = `mount -t tmpfs gpuslice /mnt && mkdir /mnt/.gpuslice &&
      mount -t tmpfs gpuslice /mnt/.gpuslice && touch /mnt/.gpuslice/limits &&
      mount --bind ${STATE}/slices/*/limits /mnt/.gpuslice/limits && echo mounted && exec cat`;
    const imitator = host.spawn([...AS_USER, "unshare", "-Urm", "sh", "-c", script]);
    expect(String((await once(imitator.stdout, "data"))[0])).toBe("mounted\n");
    await client.end();
    expect(await ps(host)).toEqual([]);
  });
});

describeWith(CONTAINERS, "a running slice whose record", () => {
  const unmountAll = `grep -o ' ${STATE}/[^ ]*' /proc/self/mountinfo | tac | xargs -n1 umount`;
  test.each([
    ["is cut short", `truncate --size=40 ${STATE}/slices/*/record.json`, "damaged"],
    ["lacks a field", `sed -i s/weight/height/ ${STATE}/slices/*/record.json`, "damaged"],
    ["went with the directory's files", `rm -rf ${STATE}`, "missing"],
    ["went with the whole directory", `${unmountAll}; rm -rf ${STATE}`, "missing"],
    ["was mounted over", `mount -t tmpfs -o mode=755 new ${STATE}`, "missing"],
  ])("%s stops new slices until it ends", async (_, script, fault) => {
    const host = await testHost({ gpus: 1 });
    const container = await Container.start(host, { request: LARGE });
    await host.run(["sh", "-c", script]);
    const cause = new RegExp(`is ${fault}, and process ${container.pid} .*stop or restart`, "s");

    expect((await host.gpuslice("ps")).stderr).toMatch(cause);
    expect((await host.gpuslice("gpus")).stderr).toMatch(cause);
    for (let attempt = 0; attempt < 2; attempt++) {
      const refused = await Container.run(host, { request: LARGE, args: ["true"] });
      expect(refused.stderr).toMatch(cause);
    }
    const { stdout } = await host.gpuslice("doctor", "--no-proof", "--json");
    expect(stdout).toMatch(cause);
    expect(stdout).not.toContain("it has no limits");
    const client = await container.client();
    await client.must("context");
    expect((await client.ask("alloc 61g")).status).toBe(OUT_OF_MEMORY);
    expect(await Container.run(host, { args: ["true"] })).toMatchObject({ code: 0 });

    await container.remove();
    await startLimited(host);
    expect(await ps(host)).toMatchObject([{ gpus: [{ limitBytes: 2 * GiB }] }]);
  });
});

describeWith(CONTAINERS, "a record from a later version", () => {
  test.each([
    ["that can be read", {}, /holds 60 GiB/],
    ["that cannot", { gpus: "elsewhere" }, /from a later version of gpuslice.*use that version/],
  ])("%s is kept until it is removed as advised", async (_, fields, refusal) => {
    const host = await testHost({ gpus: 1 });
    const client = await host.client({}, runSlice("60g"));
    await client.must("context");
    const record = await recordOf(host);
    edit(host, record, (text) => JSON.stringify({ ...JSON.parse(text), version: 2, ...fields }));
    await client.end();

    await expectRefusal(host, { request: LARGE }, refusal);
    expect((await host.gpuslice("ps")).stderr).toContain(`if it has ended, remove ${record}`);
    await host.must(["rm", record]);
    await (await Container.start(host, { request: LARGE })).remove();
    expect(await traces(host)).toEqual([]);
  });
});
