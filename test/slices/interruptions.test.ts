// What others see when a writer of the state directory is killed or stopped half-way.
import { once } from "node:events";
import { expect, test } from "vitest";
import {
  Container,
  CONTAINERS,
  describeWith,
  GiB,
  GPUSLICE,
  program,
  testHost,
} from "../support/index.js";
import { killedAt, ps, STATE, timingOf, traces, TWO_GIB } from "../support/slice-checks.js";

describeWith([...CONTAINERS, program("strace")], "an update that is killed at any step", () => {
  test("leaves `ps` with the limits that are in force", async () => {
    const host = await testHost({ gpus: 1 });
    const container = await Container.start(host, { request: { memory: "10g", compute: "10" } });
    const client = await container.client();
    const outcomes = new Set<boolean>();
    let size = 10;
    for (const calls of ["?rename,?renameat", "pwrite64"]) {
      for (let nth = 1; ; nth++) {
        size++;
        const update = ["update", container.id, `--memory=${size}g`, `--compute=${size}`];
        const { code } = await host.run([...killedAt(calls, nth), GPUSLICE, ...update]);
        const { total } = await client.must("nvml-memory 0");
        const inForce = { limitBytes: total, computePercent: timingOf(container)[1] };
        expect((await ps(host))[0].gpus).toMatchObject([inForce]);
        if (code === 0) break;
        outcomes.add(total === size * GiB);

        // A neighbour's start rewrites every limits file, and must not change the outcome.
        await host.must([GPUSLICE, "run", `--weight=${size * 100}`, "--", "true"]);
        expect((await client.must("nvml-memory 0")).total).toBe(total);
        expect((await ps(host))[0].gpus).toMatchObject([inForce]);
      }
    }
    expect(outcomes).toEqual(new Set([false, true]));
  });
});

describeWith([...CONTAINERS, program("flock")], "a lock holder that does not move", () => {
  test("costs one wait, and none without a slice", { timeout: 200_000 }, async () => {
    const host = await testHost({ gpus: 1 });
    const plain = await Container.start(host);
    await host.must([GPUSLICE, "run", "--memory=2g", "--", "true"]); // leaves a slice to remove
    const script = `exec flock --no-fork ${STATE}/private/lock sh -c 'echo locked; exec cat'`;
    const holder = host.spawn(["sh", "-c", script]);
    await once(holder.stdout, "data");

    const timed = async <T>(work: Promise<T>) => {
      const startMs = Date.now();
      return { result: await work, seconds: (Date.now() - startMs) / 1000 };
    };
    const [removal, ...starts] = await Promise.all([
      timed(plain.remove()),
      timed(Container.run(host, { request: TWO_GIB, args: ["true"] })),
      timed(host.gpuslice("run", "--memory=2g", "--", "true")),
    ]);
    expect(removal.seconds).toBeLessThan(15);
    for (const { result, seconds } of starts) {
      expect(result.stderr).toContain(`kill -CONT ${holder.pid}`);
      expect(seconds).toBeLessThan(39);
    }

    holder.stdin.end();
    expect(await Container.run(host, { request: TWO_GIB, args: ["true"] })).toMatchObject({
      code: 0,
    });
    expect(await traces(host)).toEqual([]);
  });
});
