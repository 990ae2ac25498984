import { readFileSync, renameSync, rmSync } from "node:fs";
import { expect, test } from "vitest";
import { guardLog, scrape, startAgent } from "../agent/agent.js";
import {
  Container,
  CONTAINERS,
  describeWith,
  GPUSLICE,
  STATUS,
  testHost,
  until,
} from "../support/index.js";

const RECOVERY_MS = 15_000;

describeWith(CONTAINERS, "when every GPU fails", () => {
  test.each(["gpus", "gpus --json", "top --once", "top --json"])("%s fails", async (command) => {
    const host = await testHost({ gpus: 2 });
    await host.driver.inject("memoryInfo", { status: STATUS.generic });
    const { code, stderr } = await host.gpuslice(...command.split(" "));
    expect(code).toBe(1);
    expect(stderr).toMatch(/no working GPU, GPU 0: .*nvmlDeviceGetMemoryInfo_v2.*, GPU 1: /);
  });

  test("but not when one works", async () => {
    const host = await testHost({ gpus: 2 });
    await host.driver.inject("memoryInfo", { status: STATUS.generic }, { times: 1 });
    const { code, stdout } = await host.gpuslice("gpus", "--json");
    expect([code, JSON.parse(stdout).map(({ index }) => index)]).toEqual([0, [1]]);
  });
});

describeWith(CONTAINERS, "the agent recovers", () => {
  test.each(["memoryInfo", "newClient"] as const)("from %s failing at its start", async (call) => {
    const host = await testHost({ gpus: 1 });
    const offender = await (await Container.start(host, { request: { memory: "1g" } })).client();
    await host.driver.inject(call, { status: STATUS.generic }, { times: 1 });
    await startAgent(host);
    await offender.must("context", "alloc 4g raw");
    await until("the kill", () => guardLog(host).length, RECOVERY_MS);
    expect(guardLog(host)).toMatchObject([{ offender: { pid: offender.hostPid } }]);
  });

  test("a GPU that comes back when the driver is reloaded", async () => {
    const host = await testHost({ gpus: 2 });
    const node = host.path(`/dev/nvidia${host.gpu(1).minor}`);
    renameSync(node, `${node}.away`);
    const { child } = await startAgent(host);
    expect(await scrape(host)).not.toContain(host.gpu(1).uuid);

    // The simulated driver knows its control node by inode, so that is moved and not made anew.
    const control = host.path("/dev/nvidiactl");
    renameSync(control, `${control}.away`);
    expect(await scrape(host)).toMatch(/^gpuslice_driver_up 0$/m);
    for (const path of [node, control]) renameSync(`${path}.away`, path);
    const isBack = async () => (await scrape(host)).includes(host.gpu(1).uuid);
    await until("the GPU's metrics", isBack, RECOVERY_MS);
    const children = () => readFileSync(`/proc/${child.pid}/task/${child.pid}/children`, "utf8");
    await until("one helper", () => children().trim().split(" ").length === 1, RECOVERY_MS);
  });
});

describeWith(CONTAINERS, "a refusal names the platform", () => {
  const refusal = async (host) => {
    const { code, stderr } = await host.run([GPUSLICE, "run", "--memory", "1g", "--", "true"]);
    expect(code).toBe(1);
    return stderr;
  };
  const NO_SIZE = /NVIDIA GB10 reports no memory size.*DGX Spark.*cannot limit it/;

  test("of a GPU that does not support the memory query", async () => {
    const host = await testHost({ gpus: [{ name: "NVIDIA GB10" }] });
    await host.driver.inject("memoryInfo", { status: STATUS.notSupported });
    expect(await refusal(host)).toMatch(NO_SIZE);
  });

  test("of a GPU whose memory size is 0", async () => {
    const host = await testHost({ gpus: [{ name: "NVIDIA GB10", totalBytes: 0, usableBytes: 0 }] });
    expect(await refusal(host)).toMatch(NO_SIZE);
  });

  test("of a Jetson, unless it has a discrete GPU that works", async () => {
    const host = await testHost({ gpus: 1 });
    host.write("/etc/nv_tegra_release", "# R36 (release)\n");
    await host.must([GPUSLICE, "run", "--memory", "1g", "--", "true"]);
    rmSync(host.path("/dev/nvidiactl"));
    expect(await refusal(host)).toContain("this is a Jetson");
  });

  test("of WSL2", async () => {
    const host = await testHost({ gpus: 1 });
    renameSync(host.path("/dev/nvidiactl"), host.path("/dev/dxg"));
    expect(await refusal(host)).toContain("this is WSL2");
  });
});
