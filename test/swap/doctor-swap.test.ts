import { existsSync, mkdirSync, readdirSync, chmodSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { startAgent } from "../agent/agent.js";
import {
  type Call,
  Container,
  CONTAINERS,
  describeWith,
  type Effect,
  GPUSLICE,
  type Host,
  STATUS,
  testHost,
} from "../support/index.js";
import { asNobody } from "../support/nobody.js";
import { configure } from "../support/slice-checks.js";

const ONLY_SWAP = ["--swap", "--no-proof"];

/** It also checks that the doctor leaves no file behind. */
async function doctor(host: Host, args = ONLY_SWAP, command = [GPUSLICE]) {
  const TMPDIR = join(host.dir, "tmp");
  mkdirSync(TMPDIR, { recursive: true });
  chmodSync(TMPDIR, 0o1777);
  const { code, stdout, stderr } = await host.run([...command, "doctor", "--json", ...args], {
    env: { TMPDIR },
  });
  expect(stderr).toBe("");
  expect(readdirSync(TMPDIR)).toEqual([]);
  const findings = JSON.parse(stdout);
  const of = (name: string) => findings.find(({ check }) => check === name);
  return { code, swap: of("swap"), of };
}

describeWith(CONTAINERS, "the doctor's proof of swap", () => {
  test("takes a pattern out and back with no agent, and leaves nothing behind", async () => {
    const host = await testHost({ gpus: 2 });
    const { code, swap } = await doctor(host, [...ONLY_SWAP, "--gpu", "1"]);
    expect(swap).toMatchObject({ status: "ok", detail: expect.stringMatching(/GPU 1 .* intact/) });
    expect(code).toBe(0);
    const { usedBytes, processes } = await host.driver.truth(1);
    expect(usedBytes).toBe(0);
    expect(processes).toHaveLength(1);
    expect(processes[0].copiedToHostBytes).toBeGreaterThanOrEqual(128 * 2 ** 20);
    expect(processes[0].copiedToGpuBytes).toBe(processes[0].copiedToHostBytes);
    expect(processes[0].gpuFaults).toBe(0);
    expect(existsSync(host.path("/run/gpuslice/slices"))).toBe(false);
  });

  test("needs no root", async () => {
    const host = await testHost({ gpus: 1 });
    expect((await doctor(host, ONLY_SWAP, asNobody(host))).swap).toMatchObject({ status: "ok" });
  });

  test.each<[string, Call, Effect, number, RegExp]>([
    ["changes the limiter's test pattern", "copyToHost", { corrupt: true }, 0, /a test pattern/],
    ["changes a later copy", "copyToGpu", { corrupt: true }, 1, /came back changed$/],
    [
      "cannot map over a mapping",
      "remap",
      { status: STATUS.generic },
      0,
      /could not be moved|probe/,
    ],
  ])("fails on a driver that %s", async (_, call, effect, skip, detail) => {
    const host = await testHost({ gpus: 1 });
    await host.driver.inject(call, effect, { skip });
    const { code, swap } = await doctor(host);
    expect(swap).toMatchObject({ status: "fail", detail: expect.stringMatching(detail) });
    expect(code).toBe(1);
  });

  test.each([
    ["an unchecked driver", { version: "535.104.05" }, {}, /this host has 535\.104\.05/],
    ["overcommit", {}, { overcommit: { memory: 2 } }, /overcommit\.memory is 2/],
    ["no room", {}, { reservedMemory: "78g" }, /no room for a trial slice/],
  ])("is skipped with %s", async (_, driver, config, detail) => {
    const host = await testHost({ gpus: 1, ...driver });
    configure(host, config);
    const { code, swap } = await doctor(host);
    expect(swap).toMatchObject({ status: "skip", detail: expect.stringMatching(detail) });
    expect(code).toBe(0);
    expect((await host.driver.truth()).processes).toEqual([]);
  });

  test("is made unasked only where a slice swaps, and keeps out of that slice's room", async () => {
    const host = await testHost({ gpus: 1 });
    configure(host, { reservedMemory: "76g" });
    await Container.start(host, { request: { memory: "2g" } }); // so no proof has room
    expect((await doctor(host, [])).swap).toBeUndefined();

    configure(host, { reservedMemory: "74g" });
    const agent = await startAgent(host);
    await Container.start(host, { request: { memory: "2g", swap: "true" } });
    const { swap, of } = await doctor(host, []);
    expect(swap).toMatchObject({ status: "skip", detail: expect.stringContaining("no room") });
    expect(of("swap agent")).toMatchObject({ status: "ok" });
    expect((await doctor(host, ["--no-swap"])).swap).toBeUndefined();

    agent.child.kill("SIGKILL");
    await agent.ended;
    const withoutProof = await doctor(host, ["--no-proof"]);
    expect(withoutProof.swap).toBeUndefined();
    expect(withoutProof.of("swap agent")).toMatchObject({ status: "fail" });
  });
});
