import { existsSync } from "node:fs";
import { machine } from "node:os";
import { expect, test } from "vitest";
import { describeWith, GiB, GPUSLICE, HOST, program, suiteHost, until } from "../support/index.js";
import { compile, gpusliceAsUser } from "../support/slice-checks.js";

const RUN = ["run", "--quiet", "--memory=2g"];
const MEMINFO = "gpu-client context meminfo";
const LIMITED = {
  code: 0,
  stderr: "",
  stdout: expect.stringContaining(`"total":${2 * GiB}`) as string,
};
/** What a run without the right to mount leaves there goes with the host. */
const IN_DEV_SHM = { env: { TMPDIR: "/dev/shm" } };

describeWith([...HOST, program("su"), program("perl")], "a command under gpuslice run", () => {
  const host = suiteHost();
  const asNobody = ["nobody", "--shell=/bin/sh", "-c"];

  test.each([0, 1])("keeps GPU %i after `su -`", async (index) => {
    const run = [GPUSLICE, ...RUN, `--gpus=${index}`, "--"];
    expect(await host().run([...run, "su", "-", "-c", MEMINFO])).toMatchObject(LIMITED);
  });

  test("keeps a narrower choice of GPUs in a login shell", async () => {
    const script = "CUDA_VISIBLE_DEVICES=3 sh -lc 'echo $CUDA_VISIBLE_DEVICES'";
    expect(await host().must([GPUSLICE, ...RUN, "--gpus=1,3", "--", "sh", "-c", script])).toBe(
      "3\n",
    );
  });

  test("stays limited after su, under a root that may not mount", async () => {
    const run = ["setpriv", "--bounding-set=-sys_admin", GPUSLICE, ...RUN, "--"];
    const result = await host().run([...run, "su", ...asNobody, MEMINFO], IN_DEV_SHM);
    expect(result).toMatchObject(LIMITED);
  });

  test("keeps a user's files while a child that has overwritten its environment runs", async () => {
    const run = [...(await gpusliceAsUser(host())), ...RUN, "--"];
    const child = `fork and exit; $0 = "x" x 100000; open READY, ">/var/tmp/ready";
      select(undef, undef, undef, 0.02) until -e "/var/tmp/go"; exec "${MEMINFO}"`;
    const result = host().run([...run, "perl", "-e", child], IN_DEV_SHM);
    await until("the child", () => existsSync(host().path("/var/tmp/ready")));
    await host().run([...run, "true"], IN_DEV_SHM);
    host().write("/var/tmp/go", "");
    expect(await result).toMatchObject(LIMITED);
  });

  test("gets the IPC channel of a Node parent", async () => {
    const parent = `const [program, ...args] = process.argv.slice(1);
      const child = child_process.spawn(program, args, { stdio: [0, 1, 2, "ipc"] });
      child.on("message", (message) => console.log(message)).send("echo");`;
    const child = "process.once('message', (message) => process.send(message))";
    const run = [GPUSLICE, ...RUN, "--", process.execPath, "-e", child];
    expect(await host().must([process.execPath, "-e", parent, "--", ...run])).toBe("echo\n");
  });

  test("keeps an output that is non-blocking", async () => {
    const nonBlocking = ["perl", "-MFcntl", "-e", "fcntl STDOUT, F_SETFL, O_NONBLOCK; exec @ARGV"];
    const flags = (...prefix: string[]) =>
      host().must([...nonBlocking, ...prefix, "grep", "^flags", "/proc/self/fdinfo/1"]);
    expect(await flags(GPUSLICE, ...RUN, "--")).toBe(await flags());
  });
});

const ASAN_32 = [machine() === "x86_64" ? undefined : "x86-64", program("/usr/lib32/libasan.so.8")];

describeWith([...HOST, ...ASAN_32], "a 32-bit program built with ASan", () => {
  const host = suiteHost();

  test("runs in a slice", async () => {
    const path = `${host().dir}/sanitized`;
    compile(
      'int puts(const char *); int main() { puts("ran"); }',
      path,
      "-m32",
      "-fsanitize=address",
    );
    const command = [GPUSLICE, "run", "--memory=2g", "--", path];
    const result = await host().run(command, { env: { ASAN_OPTIONS: "detect_leaks=0" } });
    expect(result).toMatchObject({ code: 0, stdout: "ran\n", stderr: "" });
  });
});
