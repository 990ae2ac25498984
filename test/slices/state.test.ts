import * as fs from "node:fs";
import { expect, test } from "vitest";
import { readLiveStatus } from "../../hook/slices/status.js";
import { readRecord } from "../../hook/store/records.js";
import { USAGE } from "../../hook/store/region.js";
import {
  Container,
  CONTAINERS,
  describeWith,
  GiB,
  type Host,
  program,
  type Spec,
  testHost,
  until,
} from "../support/index.js";
import {
  AS_USER,
  configure,
  expectRefusal,
  expectTwoGib,
  gpusliceAsUser,
  injectIntoHook,
  ps,
  startLimited,
  STATE,
  steady,
  timingOf,
  traces,
  TWO_GIB,
} from "../support/slice-checks.js";

const WHOLE = { memory: "100%" };

async function editRecord(host: Host, change: (text: string) => string): Promise<void> {
  const path = host.path(`${STATE}/slices/${(await ps(host))[0]?.key}/record.json`);
  fs.writeFileSync(path, change(fs.readFileSync(path, "utf8")));
}

describeWith(CONTAINERS, "stale slices", () => {
  test("go when poststop never ran", async () => {
    const host = await testHost();
    const lost = await Container.start(host, {
      request: WHOLE,
      edit: (spec) => (spec.hooks.poststop = []),
    });
    process.kill(lost.pid, "SIGKILL");
    await until("the slice to end", async () => (await ps(host)).length === 0);
    await (await startLimited(host)).remove();
    expect(await traces(host)).toEqual([]);
  });

  test.each([
    ["an earlier boot", (text: string) => text.replace(/"bootId":"./, '"bootId":"x')],
    [
      "an earlier process with the same PID",
      (text: string) => text.replace(/"startTicks":\d+/, '"startTicks":1'),
    ],
  ])("from %s hold nothing", async (_, change) => {
    const host = await testHost();
    await Container.start(host, { request: WHOLE });
    await editRecord(host, change);
    expect(await ps(host)).toEqual([]);
    await (await startLimited(host)).remove();
    expect(await traces(host)).toEqual([]);
  });

  test("from a write that a power failure cut short hold nothing", async () => {
    const host = await testHost();
    host.write(`${STATE}/slices/0123abcd/record.json`, '{"version":1,"key":"0123a');
    expect(await ps(host)).toEqual([]);
    await (await startLimited(host)).remove();
    expect(await traces(host)).toEqual([]);
  });
});

describeWith([...CONTAINERS, program("strace")], "under stress", () => {
  test("of 100 containers at once, the 40 that fit start", { timeout: 600_000 }, async () => {
    const host = await testHost({ gpus: [{ totalBytes: 81 * GiB, usableBytes: 80 * GiB }] });
    const options = { request: TWO_GIB, args: ["sleep", "9999"] };
    const containers = Array.from({ length: 100 }, () => new Container(host, options));
    const results = await Promise.allSettled(containers.map((container) => container.start()));
    const refusals = results.flatMap((result) =>
      result.status === "rejected" ? [String(result.reason)] : [],
    );
    expect(refusals).toEqual(Array(60).fill(expect.stringContaining("0 GiB of 80 GiB is free")));
    expect(await ps(host)).toHaveLength(40);
    await Promise.all(containers.map((container) => container.remove()));
    expect(await traces(host)).toEqual([]);
  });

  test("a hook that is killed at any step blocks nobody", { timeout: 600_000 }, async () => {
    const host = await testHost();
    const neighbour = await Container.start(host, { request: { ...TWO_GIB, compute: "10" } });
    const before = await traces(host);
    const request = { memory: "70g", compute: "90", weight: "800" };
    const steps = [
      "flock",
      "?mkdir,?mkdirat",
      "ftruncate",
      "?unlink,?unlinkat",
      "?rename,?renameat",
      "pwrite64",
      "mount",
      "move_mount",
    ];
    let kills = 0;
    for (const calls of steps) {
      for (let nth = 1; ; nth++, kills++) {
        const edit = (spec: Spec) => {
          injectIntoHook(spec, `${calls}:signal=KILL:when=${nth}`);
          spec.hooks.poststop = [];
        };
        const { code, stderr } = await Container.run(host, { request, args: ["true"], edit });
        if (code === 0) break;
        expect(stderr).toMatch(/signal: killed/);
      }
    }
    expect(kills).toBeGreaterThan(25);
    expect(await Container.run(host, { request, args: ["true"] })).toMatchObject({ code: 0 });
    expect(await traces(host)).toEqual(before);
    expect(timingOf(neighbour)).toEqual([0, 10, 2048]);
  });

  test("a full state disk refuses cleanly, and still lets slices end", async () => {
    const host = await testHost();
    await host.must([
      "sh",
      "-c",
      `mkdir ${STATE} && mount -t tmpfs -o size=64k,mode=755 state ${STATE}`,
    ]);
    const first = await startLimited(host);
    await host.run(["sh", "-c", `cat /dev/zero > ${STATE}/filler`]);
    await expectRefusal(host, {}, /no space left.*free some space/);
    await host.must(["truncate", "--size=-4k", `${STATE}/filler`]);
    await expectRefusal(host, {}, /no space left/);

    await expectTwoGib(await first.client());
    await first.remove();
    await startLimited(host);
  });

  test("a log that cannot be written stops nothing", async () => {
    const host = await testHost();
    configure(host, { logFile: "/dev/full" });
    await startLimited(host);
  });
});

describeWith(CONTAINERS, "a usage file", () => {
  test("that goes with its slice during a listing is not shown as damaged", async () => {
    const host = await testHost();
    const container = await Container.start(host, { request: { memory: "2g" } });
    const stateDir = host.path(STATE);
    const listed = [readRecord(stateDir, (await ps(host))[0].key)];
    expect(readLiveStatus(stateDir, listed)).toMatchObject([{ isUsageReadable: true }]);
    await container.remove();
    expect(readLiveStatus(stateDir, listed)).toEqual([]);
  });

  test("harms no neighbour and no listing, whatever is done to it", async () => {
    const host = await testHost();
    const vandal = await Container.start(host, { request: TWO_GIB, args: ["sleep", "9999"] });
    const neighbour = await Container.start(host, { request: TWO_GIB });
    const usage = "/etc/.gpuslice/usage";
    const inside = (script: string) => vandal.exec(["sh", "-c", script]);

    await inside(
      `tr '\\0' '\\377' </dev/zero | dd of=${usage} bs=16 seek=1 count=400 conv=notrunc`,
    );
    expect((await ps(host))[0]).toMatchObject({
      fault: "fault 4294967295",
      gpus: [{ usedBytes: 0 }],
    });
    expect((await inside(`head -c 100000000 /dev/urandom > ${usage}`)).code).not.toBe(0);
    expect(fs.statSync(`/proc/${vandal.pid}/root${usage}`).size).toBeLessThanOrEqual(USAGE.size);
    await inside(`: > ${usage}`);
    expect(await ps(host)).toMatchObject([{ isUsageReadable: false }, { isUsageReadable: true }]);
    expect((await host.gpuslice("ps")).stdout).toContain(
      `${vandal.id}: its usage file cannot be read`,
    );

    await expectTwoGib(await neighbour.client());
    await expectRefusal(host, { request: { memory: "76g" } }, /cannot reserve/);
    for (const name of ["limits", "census", "ld.so.preload", "new"]) {
      expect((await inside(`echo > /etc/.gpuslice/${name}`)).code).not.toBe(0);
    }
  });

  test("can be listed by any user of the host, and written by none", async () => {
    const host = await testHost();
    const container = new Container(host, { request: TWO_GIB });
    await host.must([
      "sh",
      "-c",
      `umask 077; runc run -d -b ${container.bundle.dir} ${container.id} </dev/null >/dev/null 2>&1`,
    ]);
    const client = await container.client();
    await client.must("context");

    const [slice] = await ps(host, await gpusliceAsUser(host));
    expect(steady(slice)).toEqual(steady((await ps(host))[0]));
    expect(slice?.gpus[0]?.processes).toMatchObject([{ pid: client.pid, hostPid: client.hostPid }]);

    const writable = await host.run([...AS_USER, "find", STATE, "-writable"]);
    expect(writable.stdout).toBe("");
    const lock = await host.run([...AS_USER, "flock", "--shared", `${STATE}/private/lock`, "true"]);
    expect(lock.stderr).toMatch(/Permission denied/);
  });

  test("is not kept where other users could plant files", async () => {
    const host = await testHost();
    await host.must(["mkdir", "-m", "1777", STATE]);
    await expectRefusal(host, {}, /other users can write to \/run\/gpuslice/);
  });
});
