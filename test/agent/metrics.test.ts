import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import {
  CACHE,
  Container,
  CONTAINERS,
  CONTEXT_BYTES,
  describeWith,
  GiB,
  program,
  ROOT,
  testHost,
  until,
} from "../support/index.js";
import { killOf, scrape, startAgent, valueOf } from "./agent.js";
import { populate } from "../support/busy-host.js";

const PROMTOOL = join(CACHE, "promtool");
const [RULES, DASHBOARD] = ["alerts.yml", "dashboard.json"].map((name) =>
  join(ROOT, "packaging/monitoring", name),
);

function expectPromtoolToPass(args: string[], input = "") {
  const { status, stdout, stderr } = spawnSync(PROMTOOL, args, { input, encoding: "utf8" });
  expect(status, stdout + stderr).toBe(0);
}

describeWith([...CONTAINERS, program(PROMTOOL)], "the agent's metrics", () => {
  test("give the figures of each slice and GPU, in a form that promtool accepts", async () => {
    const host = await testHost({ gpus: 2 });
    await populate(host);
    await startAgent(host);
    const metrics = await until("some throttling", async () => {
      const text = await scrape(host);
      return valueOf(text, "slice_throttled_seconds_total", "trainer") > 0 && text;
    });
    expectPromtoolToPass(["check", "metrics"], metrics);
    expect(metrics).toMatch(/^[\n -~]*$/);

    const trainer = (name) => valueOf(metrics, `slice_${name}`, 'slice="trainer"');
    expect(trainer("memory_limit_bytes")).toBe(40 * GiB);
    expect(trainer("memory_used_bytes")).toBe(30 * GiB + CONTEXT_BYTES);
    expect(trainer("memory_peak_bytes")).toBe(30 * GiB + CONTEXT_BYTES);
    expect([trainer("refusals_total"), trainer("compute_cap_ratio")]).toEqual([1, 0.5]);
    expect(trainer("utilization_ratio")).toBeGreaterThan(0);
    expect(valueOf(metrics, "slice_compute_cap_ratio", "owned")).toBeNaN();
    expect(valueOf(metrics, "gpu_memory_reserved_bytes", 'gpu="1"')).toBe(8 * GiB);
    expect(valueOf(metrics, "gpu_memory_outside_bytes", 'gpu="0"')).toBe(5 * GiB + CONTEXT_BYTES);

    const shipped = [RULES, DASHBOARD].map((path) => readFileSync(path, "utf8")).join();
    for (const name of shipped.match(/gpuslice_\w+/g)!) expect(metrics).toContain(`TYPE ${name} `);
  });

  test("keep a kill that ended its slice, and drop the slice", async () => {
    const host = await testHost({ gpus: 1 });
    await startAgent(host);
    const args = ["gpu-client", "context", "alloc 4g raw", "hold"];
    await killOf(host, (await Container.start(host, { request: { memory: "2g" }, args })).pid);
    const metrics = await until("the slice to go", async () => {
      const text = await scrape(host);
      return !text.includes("gpuslice_slice_") && text;
    });
    expect(valueOf(metrics, "gpu_guard_actions_total", '"kill"')).toBe(1);
  });

  test("come with rules that fire, and a dashboard whose queries parse", async () => {
    expectPromtoolToPass(["check", "rules", RULES]);
    expectPromtoolToPass(["test", "rules", join(import.meta.dirname, "alerts.test.yml")]);

    const host = await testHost({ gpus: 1 });
    const rules = JSON.parse(readFileSync(DASHBOARD, "utf8"))
      .panels.flatMap(({ targets }) => targets)
      .map(({ expr }, at) => ({ record: `q${at}`, expr: expr.replace("$__rate_interval", "1m") }));
    host.write("/run/queries.yml", JSON.stringify({ groups: [{ name: "dashboard", rules }] }));
    expectPromtoolToPass(["check", "rules", host.path("/run/queries.yml")]);
  });
});
