// The work of a listing or a start is linear in the number of slices. It is counted and not timed;
// test/bench/scale.ts has the times.
import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { Crowd, CROWD_MEMORY } from "../support/crowd.js";
import { CONTAINERS, describeWith, GPUSLICE, program, testHost } from "../support/index.js";
import { gpusliceAsUser, ps, STATE } from "../support/slice-checks.js";

const [FEW, MANY] = [6, 24];

describeWith([...CONTAINERS, program("strace")], "with half of the slices ended", () => {
  test.each(["run", "container"] as const)(
    "the calls and bytes per slice do not grow with their number: %s",
    { timeout: 300_000 },
    async (kind) => {
      const host = await testHost({ gpus: 1 });
      const crowd = new Crowd(host, kind);
      const commands = {
        ps: [GPUSLICE, "ps"],
        "ps as a user": [...(await gpusliceAsUser(host)), "ps"],
        gpus: [GPUSLICE, "gpus"],
        start: [GPUSLICE, "run", `--memory=${CROWD_MEMORY}`, "--", "true"],
      };

      /**
       * Other tests' processes are in /proc too, so only calls about this test's are counted. Its ended
       * ones are left out as well: what they cost depends on whether init has reaped them yet.
       */
      const workPerSlice = async (count: number) => {
        await crowd.fillTo(count);
        await crowd.endHalf();
        const subject = new RegExp(`${STATE}/|/proc/(${crowd.pids.join("|")})/`);
        const work: Record<string, number> = {};
        for (const [name, command] of Object.entries(commands)) {
          const trace = `${host.dir}/trace`;
          await host.must(["strace", "-y", "-s0", "-o", trace, "-e%file,read,pread64", ...command]);
          const calls = readFileSync(trace, "utf8")
            .split("\n")
            .filter((line) => subject.test(line));
          const bytes = calls.map((line) => Number(/^p?read.* = (\d+)$/.exec(line)?.[1] ?? 0));
          work[`${name}, calls`] = calls.length / count;
          work[`${name}, bytes`] = bytes.reduce((sum, each) => sum + each, 0) / count;
        }
        expect(await ps(host)).toHaveLength(count / 2);
        return work;
      };

      const [few, many] = [await workPerSlice(FEW), await workPerSlice(MANY)];
      for (const [name, work] of Object.entries(few)) {
        expect.soft(many[name] / work, name).toBeLessThan(1.25);
      }
    },
  );
});
