import { readdirSync } from "node:fs";
import { expect, test } from "vitest";
import {
  describeWith,
  GiB,
  GPUSLICE,
  HOST,
  program,
  suiteHost,
  testHost,
  until,
} from "../support/index.js";
import { expectTwoGib, gpusliceAsUser, ps, traces } from "../support/slice-checks.js";

const RUN = ["run", "--quiet", "--memory", "2g", "--gpus", "1", "--"];
/** What a user's run leaves there goes with the host. */
const IN_DEV_SHM = ["env", "TMPDIR=/dev/shm"];

for (const user of ["root", "a user"]) {
  describeWith([...HOST, program("script")], `gpuslice run, as ${user}`, () => {
    const host = suiteHost();
    const prefix = async () => [
      ...IN_DEV_SHM,
      ...(user === "root" ? [GPUSLICE] : await gpusliceAsUser(host())),
      ...RUN,
    ];
    const shell = async (script: string) =>
      host().run(["bash", "-c", script.replaceAll("RUN", (await prefix()).join(" "))]);

    test("limits the command, on the GPU that was named", async () => {
      await expectTwoGib(await host().client({}, await prefix()));
      expect((await host().driver.truth(1)).peakBytes).toBeGreaterThan(GiB);
    });

    test("leaves the command no child that it did not start", async () => {
      const result = await shell("RUN cat /proc/thread-self/children");
      expect(result).toMatchObject({ code: 0, stdout: "" });
    });

    test("works in a directory that has been deleted, unless a path depends on it", async () => {
      const inDeleted = 'cd "$(mktemp -d)" && chmod 755 . && rmdir "$PWD" &&';
      const result = await shell(`${inDeleted} RUN gpu-client context meminfo`);
      expect(result).toMatchObject({ code: 0, stderr: "" });
      expect(result.stdout).toContain(`"total":${2 * GiB}`);
      expect((await shell(`${inDeleted} RUN readlink /proc/self/cwd`)).stdout).toMatch(/deleted/);
      expect(await shell(`${inDeleted} ${GPUSLICE} --config a.json ps`)).toMatchObject({
        code: 2,
        stderr: expect.stringMatching(/--config is relative .* deleted; give an absolute path/),
      });
    });

    test("becomes the command, with its status and signals", async () => {
      expect((await shell("RUN sh -c 'exit 7'")).code).toBe(7);
      expect((await shell("echo $$; exec RUN sh -c 'echo $$'")).stdout).toMatch(/^(\d+\n)\1$/);
      const client = await host().client({}, await prefix());
      client.signal("SIGTERM");
      expect((await client.end()).signal).toBe("SIGTERM");
      expect((await shell("RUN no-such-program")).code).toBe(127);
      expect((await shell("RUN /etc/passwd")).code).toBe(126);
    });

    test("passes on arguments, descriptors, limits and signal state unchanged", async () => {
      const probe = `sh -c 'printf "[%s]" "$@" | od -c; ls /proc/$$/fd; ulimit -n; umask; pwd
        grep ^Sig[BI] /proc/self/status; grep ^flags /proc/self/fdinfo/[12]; cat <&9' \
        - 010 '' --help --config $'\\xff' 9<<<nine`;
      const setUp = "ulimit -Sn 512; umask 027; cd /usr;";
      const direct = await shell(`${setUp} ${probe} | cat`);
      expect(direct.stdout).toContain("nine");
      expect(await shell(`${setUp} RUN ${probe} | cat`)).toEqual(direct);
    });

    test("keeps the terminal", async () => {
      const result = await shell(
        `script -qec "RUN sh -c 'tty && test -t 1 && : </dev/tty'" /dev/null`,
      );
      expect(result).toMatchObject({
        code: 0,
        stdout: expect.stringContaining("/dev/pts/") as string,
      });
    });

    test("does not nest", async () => {
      await gpusliceAsUser(host());
      const result = await shell("RUN gpuslice run --memory 9g -- true");
      expect(result.stderr).toMatch(/already runs in a slice/);
    });
  });
}

describeWith(HOST, "gpuslice run", () => {
  test("as root is listed, survives env -i, and changes nothing of the host's", async () => {
    const host = await testHost();
    const etc = readdirSync(host.path("/etc"));
    const client = await host.client({}, [
      GPUSLICE,
      "run",
      "--name",
      "job",
      ...RUN.slice(1),
      "env",
      "-i",
      `CUDA_VISIBLE_DEVICES=${host.gpu(1).uuid}`,
    ]);
    await client.must("nvml-memory 1");
    expect(await ps(host)).toMatchObject([
      { name: "job", engine: "run", hostPid: client.hostPid, gpus: [{ index: 1 }] },
    ]);
    expect(await host.must(["cat", `/proc/${client.hostPid}/maps`])).toContain("libnvidia-ml-real");
    expect(readdirSync(host.path("/etc"))).toEqual(etc);
    await expectTwoGib(client);
    expect(await ps(host)).toEqual([]);
  });

  test("takes its GPUs from a scheduler's CUDA_VISIBLE_DEVICES, in nvidia-smi's order", async () => {
    const host = await testHost();
    const script = `echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER; ${GPUSLICE} ps`;
    const command = [GPUSLICE, "run", "--weight", "5", "--", "sh", "-c", script];
    const output = await host.must(command, { env: { CUDA_VISIBLE_DEVICES: "3,1" } });
    expect(output).toMatch(/^3,1 PCI_BUS_ID\nNAME.*\nsh-\d+ +root +1 .*\nsh-\d+ +root +3 .*\n$/);
  });

  test("as root keeps the slice for a child that outlives the command", async () => {
    const host = await testHost();
    const pid = await host.must([
      GPUSLICE,
      ...RUN,
      "sh",
      "-c",
      "sleep 9999 >/dev/null 2>&1 & echo $!",
    ]);
    const whole = ["run", "--memory", "100%", "--", "true"];
    expect((await host.gpuslice(...whole)).stderr).toMatch(/sh-\d+ holds 2 GiB/);
    expect(await ps(host, await gpusliceAsUser(host))).toHaveLength(1);

    process.kill(Number(pid), "SIGKILL");
    await until("the slice to end", async () => (await ps(host)).length === 0);
    expect((await host.gpuslice(...whole)).code).toBe(0);
    expect((await traces(host)).filter((trace) => trace.length === 8)).toHaveLength(2);
  });

  test("as a user says what is weaker, respects the host's slices, and tidies up", async () => {
    const host = await testHost();
    await host.client({}, [GPUSLICE, "run", "--memory", "70g", "--"]);
    const run = async (memory: string) =>
      host.run([
        ...IN_DEV_SHM,
        ...(await gpusliceAsUser(host)),
        "run",
        "--memory",
        memory,
        "--",
        "true",
      ]);
    expect((await run("10g")).stderr).toMatch(/cannot reserve 10 GiB/);
    expect((await run("2g")).stderr).toMatch(/without root this slice reserves nothing/);
    await run("2g");
    expect(
      readdirSync(host.path("/dev/shm"))
        .join()
        .match(/gpuslice-run-/g),
    ).toHaveLength(1);
  });

  test("as a user skips a directory that is noexec", async () => {
    const host = await testHost();
    await host.must(["mount", "-o", "remount,noexec", "/dev/shm"]);
    const script = 'gpu-client context meminfo; rm -r "${LD_PRELOAD%/lib/*}"';
    const command = [...(await gpusliceAsUser(host)), ...RUN, "sh", "-c", script];
    expect(await host.must(command, { env: { TMPDIR: "/dev/shm" } })).toContain(String(2 * GiB));
  });
});
