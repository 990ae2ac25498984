/**
 * How soon after `gpuslice update` returns a busy process follows it, on the simulated driver.
 * Run it as root after a build: npx tsx test/bench/update.ts
 */
import { setTimeout as sleep } from "node:timers/promises";
import { Container } from "../support/container.js";
import type { ProcessTruth } from "../support/driver.js";
import { Host } from "../support/host.js";
import { GPUSLICE } from "../support/paths.js";
import { median } from "./figures.js";

const ROUNDS = 15;
const WATCH_MS = 600;

const host = await Host.start({ gpus: 1 });
try {
  const container = await Container.start(host, { request: { memory: "2g" } });
  const client = await container.client();
  await client.must("context", "hog");
  const update = (...args: string[]) => host.must([GPUSLICE, "update", container.id, ...args]);

  /** The change has taken effect when the driver last shows the old behaviour. */
  const measure = async (
    option: string,
    from: string,
    to: string,
    isOld: (group: ProcessTruth["groups"][number]) => boolean,
  ): Promise<void> => {
    const delays: number[] = [];
    for (let round = 0; round < ROUNDS; round++) {
      await update(option, from);
      await sleep(1000 + Math.random() * 200);
      await update(option, to);
      let lastOldMs = 0;
      for (const start = performance.now(); performance.now() - start < WATCH_MS; await sleep(2)) {
        const { groups } = await host.driver.process(client.hostPid);
        if (groups[0] && isOld(groups[0])) lastOldMs = Math.round(performance.now() - start);
      }
      delays.push(lastOldMs);
    }
    console.log(
      `${option} ${from} -> ${to}: median ${median(delays)} ms, most ${Math.max(...delays)}`,
    );
  };
  console.log(`Simulated, over ${ROUNDS} rounds`);
  await measure("--weight", "100", "300", ({ timesliceUs }) => timesliceUs < 3000);
  await measure("--compute", "10", "max", ({ paused }) => paused);
} finally {
  await host.stop();
}
