import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { expect, test } from "vitest";
import { scrape, startAgent } from "../agent/agent.js";
import {
  Container,
  CONTAINERS,
  describeWith,
  GPUSLICE,
  type Host,
  outcome,
  suiteHost,
  until,
} from "../support/index.js";

const NO_ANSWER = "the NVIDIA driver does not answer";
const LIMIT = { timeout: 30_000 };

describeWith(CONTAINERS, "a driver that stalls", () => {
  const [stalled, cudaStalled] = [suiteHost(), suiteHost({ gpus: 1 })];

  // The cases wait out the deadline together, which maxConcurrency would prevent for separate tests.
  test("fails every command and the hook within 30 s", { timeout: 45_000 }, async () => {
    const host = stalled();
    await host.driver.inject("memoryInfo", { stall: "before" });
    await cudaStalled().driver.inject("uvmInitialize", { stall: "before" });
    const within30s = async (where: Host, ...args: string[]) => {
      const result = await where.run(["timeout", "-s", "KILL", "30", GPUSLICE, ...args]);
      return { args, code: result.code, said: result.stdout + result.stderr };
    };
    const results = Promise.all([
      within30s(host, "gpus"),
      within30s(host, "top", "--once"),
      within30s(host, "doctor"),
      within30s(host, "run", "--memory", "1g", "--", "true"),
      within30s(cudaStalled(), "doctor"),
      within30s(host, "--config", unreapableConfig(host), "gpus"),
      within30s(host, "--config", join(host.dir, "unreapable.json"), "top", "--once"),
    ]);
    const start = Container.start(host, { request: { memory: "1g" } }).then(String, String);

    for (const result of await results) {
      expect.soft(result).toMatchObject({ code: 1, said: expect.stringContaining(NO_ANSWER) });
    }
    expect(await start).toContain(NO_ANSWER);
    await until("the stalled calls to end", async () => (await host.driver.stalledCalls()) === 0);
  });

  test.each([["gpus"], ["top"], ["agent"]])("lets SIGTERM end %s", LIMIT, async (command) => {
    const host = stalled();
    await host.driver.heal();
    await host.driver.inject("memoryInfo", { stall: "before" });
    const child = host.spawn([GPUSLICE, command]);
    host.defer(() => child.kill("SIGKILL"));
    const ended = outcome(child);
    await until("the call to stall", () => host.driver.stalledCalls());
    child.kill("SIGTERM");
    const { code, signal } = await ended;
    expect(signal ?? code).toBe(command === "agent" ? 0 : "SIGTERM");
  });

  test("leaves the agent serving metrics that say so", LIMIT, async () => {
    const host = stalled();
    await host.driver.heal();
    await Container.start(host, { request: { memory: "1g" } });
    const agent = await startAgent(host);
    host.defer(() => agent.child.kill("SIGKILL"));
    await host.driver.inject("memoryInfo", { stall: "before" });
    const during = await scrape(host);
    expect(during).toMatch(/^gpuslice_driver_stalled 1$/m);
    expect(during).toMatch(/^gpuslice_unreadable_gpus 4$/m);
    expect(during).toMatch(/^gpuslice_slice_memory_limit_bytes{.*} 1073741824$/m);
    await host.driver.heal();
    expect(await scrape(host)).toMatch(/^gpuslice_driver_up 1\n[^]*^gpuslice_driver_stalled 0$/m);
  });
});

function unreapableConfig(host: Host) {
  const library = join(host.dir, "unreapable.so");
  execFileSync("cc", [
    "-shared",
    "-fPIC",
    "-o",
    library,
    join(import.meta.dirname, "unreapable.c"),
  ]);
  const path = join(host.dir, "unreapable.json");
  host.write(path, JSON.stringify({ nvmlLibrary: library }));
  return path;
}
