import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import {
  Container,
  CONTAINERS,
  describeWith,
  GPUSLICE,
  type Host,
  makePrivileged,
  program,
  STATUS,
  testHost,
} from "../support/index.js";
import { Docker, dockerNeeds } from "../engines/docker.js";
import { asNobody } from "../support/nobody.js";

async function doctor(host: Host, args: string[] = [], command = [GPUSLICE]) {
  const { code, stdout, stderr } = await host.run([...command, "doctor", "--json", ...args]);
  expect(stderr).toBe("");
  const findings = JSON.parse(stdout);
  for (const { status, remedy } of findings) expect(!!remedy).toBe(status !== "ok");
  const of = (name) => findings.find(({ check }) => check === name);
  return { code, findings, of };
}

const withoutProof = (host: Host) => doctor(host, ["--no-proof"]);

/** A copy of the executable whose limiter looks for the driver under another name. */
function withBlindLimiter(host: Host) {
  const bytes = readFileSync(GPUSLICE, "latin1").replaceAll("/dev/nvidiactl\0", "/dev/nvidiaXXX\0");
  const path = join(host.dir, "gpuslice-broken");
  writeFileSync(path, bytes, { encoding: "latin1", mode: 0o755 });
  return path;
}

/** The proof times its probes, and they must not wait for a CPU. */
const proofHost = (options = {}) => testHost({ realTime: true, ...options });

describeWith(CONTAINERS, "the doctor's proof", () => {
  test("passes on a sound host, and leaves nothing behind", async () => {
    const host = await proofHost();
    const { code, of, findings } = await doctor(host, ["--gpu", "2"]);
    expect(code, JSON.stringify(findings)).toBe(0);
    expect(of("memory limit")).toMatchObject({ status: "ok" });
    expect(of("memory limit").detail).toMatch(/GPU 2 .* got 1472 MiB .* counts 1990 MiB/);
    expect(of("memory shown")).toMatchObject({ status: "ok" });
    expect(of("compute cap")).toMatchObject({ status: "ok" });
    expect(of("weights")).toMatchObject({ status: "ok" });
    expect(of("priority")).toMatchObject({ status: "ok" });
    const { usedBytes, processes } = await host.driver.truth(2);
    expect(processes.some(({ pauses }) => pauses > 0)).toBe(true);
    expect(usedBytes).toBe(0);
    expect(readdirSync(host.path("/run/gpuslice/slices"))).toEqual([]);
  });

  test("needs no root", async () => {
    const host = await proofHost({ gpus: 1 });
    const { code, of, findings } = await doctor(host, [], asNobody(host));
    expect(code, JSON.stringify(findings)).toBe(0);
    for (const check of ["memory limit", "memory shown", "compute cap"]) {
      expect(of(check), check).toMatchObject({ status: "ok" });
    }
    expect(of("containers").status).toBe("skip");
  });

  test("fails the checks of memory and of the cap when the limiter is broken", async () => {
    const host = await proofHost();
    const { code, of } = await doctor(host, [], [withBlindLimiter(host)]);
    expect(code).toBe(1);
    expect(of("memory limit").detail).toContain("was not refused");
    for (const check of ["memory limit", "memory shown", "compute cap"]) {
      expect(of(check).status).toBe("fail");
    }
  });

  test("fails on a driver that cannot pause", async () => {
    const host = await proofHost();
    await host.driver.inject("pause", { status: STATUS.notSupported });
    const { code, of } = await doctor(host);
    expect(code).toBe(1);
    expect(of("proof").detail).toMatch(/failed in a slice: cuCtxCreate_v2 failed/);
  });

  test("fails on weights alone, when the driver refuses short time slices", async () => {
    const { code, findings } = await doctor(await proofHost({ gpus: 1, minTimesliceUs: 2048 }));
    expect(code).toBe(1);
    expect(findings.filter(({ status }) => status === "fail")).toMatchObject([
      { check: "weights" },
    ]);
  });

  test("fails on priority alone, when the put pointers cannot be found", async () => {
    const host = await proofHost({ gpus: 1 });
    await host.driver.inject("mappingAddress", { status: STATUS.notSupported });
    const { findings } = await doctor(host);
    expect(findings.filter(({ status }) => status === "fail")).toMatchObject([
      { check: "priority", detail: expect.stringContaining("put pointers were not found") },
    ]);
  });

  test("proves memory alone on a busy card", async () => {
    const host = await testHost({ gpus: 1 });
    await (await host.client()).must("context", "hog", "sleep 500");
    const { code, of } = await doctor(host);
    expect(code).toBe(0);
    expect(of("memory limit").status).toBe("ok");
    expect(of("compute cap")).toMatchObject({
      status: "skip",
      detail: expect.stringContaining("is busy"),
    });
  });

  test("says so when a group's quota leaves no room for a trial", async () => {
    const host = await testHost({ gpus: 1 });
    host.write("/etc/gpuslice/config.json", '{"quotas": {"@root": {"memory": "1g"}}}');
    expect((await doctor(host)).of("proof")).toMatchObject({
      status: "skip",
      detail: expect.stringContaining('group "root"'),
    });
  });

  test("says so when the card is reserved, or full", async () => {
    const host = await testHost({ gpus: 2 });
    await Container.start(host, { request: { memory: "100%" } });
    await (await host.client()).must(`context ${host.gpu(1).cudaIndex}`, "alloc 77g");
    const [reserved, full] = [
      await doctor(host, ["--gpu", "0"]),
      await doctor(host, ["--gpu", "1"]),
    ];
    expect(reserved.of("proof").status).toBe("skip");
    expect(reserved.of("proof").detail).toMatch(/no room for a trial slice: cannot reserve 2 GiB/);
    expect(full.of("proof").detail).toMatch(/has only \d+ MiB that is not in use/);
  });
});

describeWith([...CONTAINERS, program("crun")], "the doctor finds", () => {
  test("a driver that is too old, and goes no further", async () => {
    const { code, of } = await doctor(await testHost({ version: "525.147.05" }));
    expect(code).toBe(1);
    expect(of("driver")).toMatchObject({ status: "fail", remedy: "upgrade it to 535 or later" });
    expect(of("memory limit")).toBeUndefined();
  });

  test("a broken configuration, by its line", async () => {
    const host = await testHost();
    host.write("/etc/gpuslice/config.json", '{\n"guard": "maim"}');
    const { code, of } = await doctor(host);
    expect(code).toBe(1);
    expect(of("settings").detail).toMatch(/line 2/);
  });

  test("MIG, exclusive mode, MPS and SELinux", async () => {
    const host = await testHost();
    await host.driver.setMode(1, { mig: true });
    await host.driver.setMode(2, { compute: "exclusive" });
    await host.must(["cp", "/bin/cat", "/usr/bin/nvidia-cuda-mps-control"]);
    const mps = host.spawn(["nvidia-cuda-mps-control"]);
    await new Promise((resolve) => mps.stdout.once("data", resolve) && mps.stdin.write("up\n"));
    const enforce =
      "mount -t tmpfs none /sys/fs; mkdir /sys/fs/selinux; echo 1 >/sys/fs/selinux/enforce";
    await host.must(["sh", "-ec", enforce]);
    const { code, of } = await withoutProof(host);
    expect(code).toBe(0);
    expect(of("MIG").remedy).toContain("nvidia-smi -i 1 -mig 0");
    expect(of("compute mode").remedy).toContain("nvidia-smi -i 2 -c DEFAULT");
    expect([of("MPS").status, of("SELinux").status]).toEqual(["warn", "warn"]);
  });

  test("an engine that is not set up, or no longer", async () => {
    const host = await testHost();
    for (const name of ["dockerd", "nvidia-container-runtime"])
      host.write(`/usr/bin/${name}`, "", 0o755);
    const before = await withoutProof(host);
    expect(before.of("docker").remedy).toContain("gpuslice install docker");
    expect(before.of("NVIDIA toolkit").status).toBe("warn");

    await host.must([GPUSLICE, "install", "docker"]);
    const installed = await withoutProof(host);
    expect([installed.of("docker").status, installed.of("NVIDIA toolkit").status]).toEqual([
      "ok",
      "ok",
    ]);

    const rewrite = (path, edit) => host.write(path, edit(readFileSync(host.path(path), "utf8")));
    rewrite("/etc/nvidia-container-runtime/config.toml", (text) =>
      text.replace("runtimes = [", 'runtimes = ["runc", '),
    );
    rewrite("/etc/docker/daemon.json", (text) => text.replace(': "gpuslice"', ': "runc"'));
    const drifted = await withoutProof(host);
    expect(drifted.of("docker").detail).toContain("/etc/docker/daemon.json");
    expect(drifted.of("NVIDIA toolkit").detail).toContain("not the first runtime");

    rmSync(host.path("/usr/local/libexec/gpuslice/gpuslice"));
    expect((await withoutProof(host)).of("docker")).toMatchObject({ status: "fail" });
  });

  test.each(["runc", "crun"])("a request that never reached the hook (%s)", async (runtime) => {
    const host = await testHost();
    await Container.start(host, { runtime, request: { memory: "2g" } });
    await Container.start(host, { runtime, hooks: false, gpus: [] });
    expect((await withoutProof(host)).of("containers").detail).toMatch(/^2 running, and none/);

    const missed = await Container.start(host, {
      runtime,
      request: { memory: "2g" },
      hooks: false,
    });
    const { code, of } = await withoutProof(host);
    expect(code).toBe(1);
    expect(of("containers").detail).toContain(`"${missed.id}" asks for a slice`);
  });

  test("a GPU container that escaped the host's default", async () => {
    const host = await testHost();
    host.write("/etc/gpuslice/config.json", '{"default": {"memory": "4g"}}');
    await Container.start(host, { hooks: false, gpus: [] });
    await Container.start(host, { edit: makePrivileged });
    const missed = await Container.start(host, { hooks: false });
    const { findings } = await withoutProof(host);
    expect(findings.filter(({ check }) => check === "containers")).toMatchObject([
      { status: "warn", detail: expect.stringContaining(missed.id) },
    ]);
  });
});

describeWith(dockerNeeds(), "the doctor, beside a real Docker,", () => {
  test("names a container that was made before the install", async () => {
    const host = await testHost();
    const docker = await Docker.start(host);
    const job = { request: { memory: "2g" } };
    await docker.engine().start("early", job);
    await docker.install();
    await docker.engine().start("late", job);
    const { of, findings } = await withoutProof(host);
    expect(of("docker").status).toBe("ok");
    expect(findings.filter(({ check }) => check === "containers")).toMatchObject([
      { status: "fail", detail: expect.stringContaining('"early" asks for a slice') },
    ]);
  });
});
