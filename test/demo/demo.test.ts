import { spawn } from "node:child_process";
import { rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import {
  CONTAINERS,
  ROOT,
  describeWith,
  makeScratchDir,
  outcome,
  outputOf,
  testHost,
} from "../support/index.js";

const DEMO = [process.execPath, "--import", "tsx", join(import.meta.dirname, "demo.ts")];

function expectLimits(output: string) {
  expect(output).toMatch(/greedy .* a card of 2048 MiB/);
  expect(output).toMatch(/greedy +wants 6144 MiB, gets \d+ MiB, then CUDA_ERROR_OUT_OF_MEMORY/);
  expect(output.match(/steady +wants 1024 MiB, gets 1024 MiB\n/g)).toHaveLength(2);
  expect(output).toMatch(/steady +\d+ MiB used of 3072 MiB/);
  expect(output).toMatch(/greedy-\d+ +- +0 +2 GiB/);
}

describeWith(CONTAINERS, "the demo", () => {
  test(
    "simulates a GPU where it finds none, and says so in every scene",
    { timeout: 300_000 },
    async () => {
      const failingSmi = makeScratchDir();
      onTestFinished(() => rmSync(failingSmi, { recursive: true }));
      symlinkSync("/bin/false", join(failingSmi, "nvidia-smi"));
      const env = { ...process.env, PATH: `${failingSmi}:${process.env.PATH}` };
      const result = await outcome(spawn("unshare", ["--mount", ...DEMO], { cwd: ROOT, env }));
      const output = outputOf(result, "the demo");
      const [, limits, placement, priority, swap] = output.split(/^== .* \(SIMULATED GPU\)$/m);
      expectLimits(limits);
      expect(placement).toMatch(/50 GiB on GPU 0\n.*40 GiB on GPU 1\n.*20 GiB on GPU 0\n/);
      expect(placement).toMatch(/1 +large-\d+ .*no room for 60 GiB[^]*with 60 GiB on GPU 1\n/);
      expect(priority).toMatch(
        /normal -> high[^]*The reply ends:\n +service +gets \d+% .*\n +trainer +gets [1-9]/,
      );
      expect(swap).toMatch(/chat-\d+ +0 +resident .*\n +coder-\d+ +0 +swapped/);
      expect(swap).toMatch(/suspended, with[^]*resumed, with[^]*coder .* every byte is right/);
    },
  );

  test("uses the GPU and the libraries of a host that has them", async () => {
    const host = await testHost({ gpus: 1 });
    // The other scenes start simulated hosts, which do not nest.
    const output = await host.must(["unshare", "--mount", ...DEMO, "limits"], { cwd: ROOT });
    expect(output).not.toContain("SIMULATED");
    expectLimits(output);
    expect((await host.driver.truth()).processes.length).toBeGreaterThanOrEqual(2);
  });
});
