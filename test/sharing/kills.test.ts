// The agent and the hook are killed at each write that admitting a waiting container takes.
import { expect, test } from "vitest";
import { startAgent } from "../agent/agent.js";
import {
  Container,
  CONTAINERS,
  describeWith,
  GiB,
  GPUSLICE,
  type Host,
  outcome,
  program,
  type Spec,
  testHost,
  until,
} from "../support/index.js";
import { injectIntoHook, killedAt, ps, traces } from "../support/slice-checks.js";
import { gpusInside, untilState, useCgroupV2 } from "./checks.js";

const LONG = { timeout: 600_000 };
const WAITER = { request: { gpus: "auto", memory: "50g", wait: "true" }, gpus: [0, 1] };

/** GPU 0 stays full. Each round fills GPU 1, queues a container, stops the agent, and empties GPU 1. */
async function hostWithRounds() {
  const host = await testHost({ gpus: 2 });
  await useCgroupV2(host);
  await Container.start(host, { request: { memory: "100%" }, gpus: [0] });
  const agent = await startAgent(host, "--listen", "none");
  const before = await traces(host);
  const queueOne = async () => {
    const holder = await Container.start(host, { request: { memory: "50g" }, gpus: [1] });
    // It must not be stopped while it holds the state lock.
    await host.must([
      "flock",
      "/run/gpuslice/private/lock",
      "kill",
      "-STOP",
      String(agent.child.pid),
    ]);
    const waiter = await Container.start(host, WAITER);
    await holder.remove();
    return waiter;
  };
  const expectAdmittedOnce = async (waiter: Container) => {
    agent.child.kill("SIGCONT");
    await untilState(host, waiter.id, "active");
    expect(await gpusInside(waiter)).toEqual([host.gpu(1).uuid]);
    expect(await limitsOf(host)).toEqual([[1, 50 * GiB]]);
    await waiter.remove();
    expect(await traces(host)).toEqual(before);
  };
  return { host, queueOne, expectAdmittedOnce };
}

async function limitsOf(host: Host) {
  return (await ps(host))
    .slice(1)
    .map(({ gpus }) => gpus.flatMap(({ index, limitBytes }) => [index, limitBytes]));
}

describeWith(
  [...CONTAINERS, program("strace")],
  "a waiting container is admitted exactly once",
  () => {
    test("if the agent is killed at any step", LONG, async () => {
      const { host, queueOne, expectAdmittedOnce } = await hostWithRounds();
      let kills = 0;
      for (const calls of ["?rename,?renameat", "pwrite64", "bpf"]) {
        for (let nth = 1; ; nth++, kills++) {
          const waiter = await queueOne();
          const doomed = host.spawn([
            ...killedAt(calls, nth),
            GPUSLICE,
            "agent",
            "--listen",
            "none",
          ]);
          const ended = outcome(doomed);
          const hasFinished = await Promise.race([
            ended.then(() => false),
            gpusInside(waiter).then(() => true),
          ]);
          if (hasFinished) {
            const child = await host.must([
              "cat",
              `/proc/${doomed.pid}/task/${doomed.pid}/children`,
            ]);
            process.kill(Number(child), "SIGTERM");
            await ended;
          }
          await expectAdmittedOnce(waiter);
          if (hasFinished) break;
        }
      }
      expect(kills).toBeGreaterThanOrEqual(7);
    });

    test(
      "if the hook of a later container, which serves the queue first, is killed at any step",
      LONG,
      async () => {
        const { host, queueOne, expectAdmittedOnce } = await hostWithRounds();
        let kills = 0;
        for (const calls of ["?rename,?renameat", "pwrite64", "move_mount"]) {
          for (let nth = 1; ; nth++, kills++) {
            const waiter = await queueOne();
            const edit = (spec: Spec) => {
              injectIntoHook(spec, `${calls}:signal=KILL:when=${nth}`);
              spec.hooks.poststop = [];
            };
            const { code } = await Container.run(host, { ...WAITER, args: ["true"], edit });
            await until("the later one to be gone", async () => (await ps(host)).length === 2);
            await expectAdmittedOnce(waiter);
            if (code === 0) break;
          }
        }
        expect(kills).toBeGreaterThanOrEqual(6);
      },
    );
  },
);
