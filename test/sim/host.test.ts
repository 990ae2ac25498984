import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { expect, test } from "vitest";
import {
  CONTAINERS,
  CONTEXT_BYTES,
  Container,
  Host,
  cgroupV1,
  describeWith,
  program,
  removeCgroups,
  testHost,
  until,
} from "../support/index.js";

describeWith([...CONTAINERS, program("crun")], "the simulated host", () => {
  test("keeps what is written to it from the real one", async () => {
    const host = await testHost();
    const files = ["/etc", "/usr/local/bin", "/var/log", "/run", "/dev"].map((d) => `${d}/a-mark`);
    await host.must(["touch", ...files]);
    expect(files.filter((file) => existsSync(host.path(file)))).toEqual(files);
    expect(files.filter((file) => existsSync(file))).toEqual([]);
  });

  test("ends a daemon that left its session and mount namespace", async () => {
    const host = await Host.start();
    const script = "setsid unshare --mount sleep 600 >/dev/null 2>&1 & echo $!";
    const pid = Number(await host.must(["sh", "-c", script]));
    expect(existsSync(`/proc/${pid}/root`)).toBe(true);
    await host.stop();
    await until("the daemon to end", () => !existsSync(`/proc/${pid}/root`));
    expect(existsSync(host.dir)).toBe(false);
  });

  test.each(["runc", "crun"])("serves a container of %s its own GPUs", async (runtime) => {
    const host = await testHost();
    const container = await Container.start(host, {
      runtime,
      gpus: [0, 2],
      hooks: false,
      edit: (spec) => {
        const syscalls = [{ names: ["reboot"], action: "SCMP_ACT_ERRNO" }];
        spec.linux.seccomp = { defaultAction: "SCMP_ACT_ALLOW", syscalls };
      },
    });
    expect(await container.must(["nvidia-smi", "--query-gpu=uuid"])).toBe(
      `${host.gpu(0).uuid}\n${host.gpu(2).uuid}\n`,
    );
    const client = await container.client({ user: "1000:1000" });
    await client.must("context 0");
    expect(await host.driver.process(client.hostPid, 2)).toMatchObject({
      innerPid: client.pid,
      usedBytes: CONTEXT_BYTES,
    });
    await client.kill();
    expect((await host.driver.truth(2)).usedBytes).toBe(0);
  });
});

describeWith([...CONTAINERS, cgroupV1], "a test's cgroup", () => {
  test("is removed although its last process has yet to end", async () => {
    const host = await testHost();
    const name = basename(host.dir);
    const top = join("/sys/fs/cgroup/freezer", name);
    mkdirSync(join(top, "job"), { recursive: true });
    const last = host.spawn(["cat"]);
    writeFileSync(join(top, "job/cgroup.procs"), `${last.pid}`);
    const removed = removeCgroups(name);
    expect(existsSync(top)).toBe(true);
    last.stdin.end();
    await removed;
    expect(existsSync(top)).toBe(false);
  });
});
