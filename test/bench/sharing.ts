/**
 * Times placement and the queue under real runc, on the simulated driver with 8 GPUs.
 * Run it as root after a build: npx tsx test/bench/sharing.ts [ROUNDS]
 */
import { setTimeout as sleep } from "node:timers/promises";
import { startAgent } from "../agent/agent.js";
import { Container } from "../support/container.js";
import { Host } from "../support/host.js";
import { until } from "../support/processes.js";
import { median } from "./figures.js";

const ROUNDS = Number(process.argv[2] ?? 41);
const ALL = [0, 1, 2, 3, 4, 5, 6, 7];

const host = await Host.start({ gpus: ALL.length });

async function timeStart(container: Container): Promise<number> {
  const beganMs = performance.now();
  await container.start();
  const tookMs = performance.now() - beganMs;
  await container.remove();
  await sleep(400); // the history is saved in the background, which would slow the next start
  return tookMs;
}

/** The two kinds of start take turns to go first, and each round gives one ratio. */
async function placement(): Promise<void> {
  const args = ["sleep", "9999"];
  const named = new Container(host, { request: { memory: "2g" }, args });
  const auto = new Container(host, { request: { memory: "2g", gpus: "auto" }, gpus: ALL, args });
  const rounds: Map<Container, number>[] = [];
  for (let round = 0; round < ROUNDS; round++) {
    const times = new Map<Container, number>();
    for (const each of round % 2 ? [named, auto] : [auto, named])
      times.set(each, await timeStart(each));
    rounds.push(times);
  }
  const of = (container: Container) =>
    median(rounds.map((times) => times.get(container)!)).toFixed(0);
  const ratio = median(rounds.map((times) => times.get(auto)! / times.get(named)!));
  console.log(
    `runc run: named GPU ${of(named)} ms, auto ${of(auto)} ms, ratio ${ratio.toFixed(3)}`,
  );
}

/** From the death of the container that held the room to the return of the waiter's first GPU call. */
async function queue(): Promise<void> {
  const agent = await startAgent(host, "--listen", "none");
  const request = { memory: "60g", gpus: "auto", wait: "true" };
  const args = ["gpu-client", "device", "hold"];
  let holder = await Container.start(host, { request, args });
  const delaysMs: number[] = [];
  for (let round = 0; round < ROUNDS; round++) {
    const waiter = await Container.start(host, { request, args });
    await until("it to wait", () => waiter.output().includes("waiting"));
    await sleep(Math.random() * 200);
    const beganMs = performance.now();
    process.kill(holder.pid, "SIGKILL");
    // `until` polls too seldom to time this.
    while (!waiter.output().includes("uuid")) {
      if (performance.now() - beganMs > 60_000) throw new Error("the waiter was never admitted");
      await sleep(2);
    }
    delaysMs.push(performance.now() - beganMs);
    await holder.remove();
    holder = waiter;
  }
  agent.child.kill();
  console.log(
    `admission: median ${median(delaysMs).toFixed(0)} ms, longest ${Math.max(...delaysMs).toFixed(0)} ms`,
  );
}

try {
  console.log(`Simulated driver; ${ROUNDS} rounds.`);
  await placement();
  const args = ["gpu-client", "context", "hold"];
  for (const index of ALL)
    for (let count = 0; count < 3; count++) {
      await Container.start(host, { request: { memory: "2g" }, gpus: [index], args });
    }
  console.log("With three slices at work on each GPU:");
  await placement();
  await queue();
} finally {
  await host.stop();
}
