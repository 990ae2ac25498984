/** What must hold under every engine. */
import * as fs from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { GiB, H100, type Host, OUT_OF_MEMORY, outputOf, until } from "../support/index.js";
import { clientIn, type Engine, type Job, newName, PREFIX } from "./engine.js";

export const SLICE: Job = { request: { memory: "2g" } };

/** Starts a container that is removed when the test ends. */
export async function started(engine: Engine, job: Job = SLICE): Promise<string> {
  const name = newName();
  onTestFinished(async () => void (await engine.remove(name)));
  outputOf(await engine.start(name, job), `starting ${name}`);
  return name;
}

/** What the user reads when a container does not start. */
export async function refusal(engine: Engine, job: Job): Promise<string> {
  const name = newName();
  const result = await engine.start(name, job);
  await engine.remove(name);
  expect(result.code).not.toBe(0);
  return result.stderr;
}

export async function expectLimited(engine: Engine, name: string, ...prefix: string[]) {
  const client = await clientIn(engine, name, ...prefix);
  expect((await client.must("context", "alloc 1g", "meminfo")).total).toBe(2 * GiB);
  expect((await client.ask("alloc 1g")).status).toBe(OUT_OF_MEMORY);
  expect((await client.must("nvml-memory")).total).toBe(2 * GiB);
  expect((await client.end()).stderr).toBe("");
}

/** Read from the host, since `gpuslice ps` would tidy up what it found. */
export async function expectNothingLeft(host: Host) {
  const slices = host.path("/run/gpuslice/slices");
  await until(
    "the slices to go",
    () => !fs.existsSync(slices) || fs.readdirSync(slices).length === 0,
  );
  expect(await host.must(["cat", "/proc/self/mountinfo"])).not.toContain("/run/gpuslice/slices/");
}

/** Until the test ends. */
export function hideExecutable(host: Host): void {
  const executable = host.path(`${PREFIX}/gpuslice`);
  fs.renameSync(executable, `${executable}.away`);
  onTestFinished(() => fs.renameSync(`${executable}.away`, executable));
}

export function checkEngine(current: () => Engine): void {
  test("the limit holds", async () => {
    const engine = current();
    const name = await started(engine);
    const client = await clientIn(engine, name);
    await client.must("context");
    while ((await client.ask("alloc 256m")).status === 0);
    const { usedBytes } = await engine.host.driver.truth();
    expect(usedBytes).toBeLessThanOrEqual(2 * GiB);
    expect(usedBytes).toBeGreaterThan(1.75 * GiB);
    await client.end();
    await expectLimited(engine, name);
  });

  test("exec'd processes share one budget", async () => {
    const engine = current();
    const name = await started(engine, { request: { memory: "4g" } });
    const [first, second] = [await clientIn(engine, name), await clientIn(engine, name)];
    await first.must("context", "alloc 2g");
    await second.must("context");
    expect((await second.ask("alloc 2g")).status).toBe(OUT_OF_MEMORY);
    await first.end();
    await second.must("alloc 2g");
    await second.end();
  });

  test.each([
    ["a bad value", { request: { memory: "4096" } }, /gpuslice: .*4096m/],
    ["more than the card", { request: { memory: "200g" } }, /gpuslice: .*200 GiB/],
    ["a slice of no GPU", { ...SLICE, gpu: false }, /gpuslice: .*no .*GPU/],
  ])("%s is refused in words, and leaves nothing", async (_, job, words) => {
    expect(await refusal(current(), job)).toMatch(words);
    await expectNothingLeft(current().host);
  });

  test("a container with no request is untouched", async () => {
    const engine = current();
    const name = await started(engine, {});
    const client = await clientIn(engine, name);
    expect((await client.must("context", "alloc 6g", "meminfo")).total).toBe(H100.usableBytes);
    await client.end();
    // The answer is grep's exit status, because ctr 1.6 can lose the output of a short command.
    const look = '{ ls -A /etc; cat /proc/self/mountinfo; } | grep -E "$0"';
    const search = (pattern) => engine.host.run([...engine.exec(name), "sh", "-c", look, pattern]);
    expect(await search("passwd")).toMatchObject({ code: 0 });
    expect(await search("ld.so.preload|[.]gpuslice|nvidia-ml")).toMatchObject({
      code: 1,
      stdout: "",
    });
  });

  test("a restart is limited again", async () => {
    const engine = current();
    const name = await started(engine);
    await expectLimited(engine, name);
    await engine.restart(name);
    await expectLimited(engine, name);
  });

  test("nothing is left afterwards", async () => {
    const engine = current();
    const name = await started(engine, { request: { memory: "100%" } });
    expect(await refusal(engine, SLICE)).toContain("gpuslice: ");
    await engine.remove(name);
    await expectNothingLeft(engine.host);
    await started(engine, { request: { memory: "100%" } });
  });

  test("with the executable gone, plain containers start and requests do not", async () => {
    const engine = current();
    hideExecutable(engine.host);
    await started(engine, { gpu: false });
    expect(await refusal(engine, SLICE)).toContain("gpuslice");
  });
}
