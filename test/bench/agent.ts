/**
 * The agent's CPU time with 100 slices, and how soon its guard acts, on the simulated driver.
 * Run it as root after a build: npx tsx test/bench/agent.ts [SECONDS]
 */
import { setTimeout as sleep } from "node:timers/promises";
import { killOf, scrape, startAgent } from "../agent/agent.js";
import { Container } from "../support/container.js";
import { Host } from "../support/host.js";
import { cpuMs } from "./figures.js";

const SECONDS = Number(process.argv[2] ?? 60);
const [SLICES, GPUS, SCRAPE_SECONDS, KILLS] = [100, 8, 15, 11];

const host = await Host.start({ gpus: GPUS });
try {
  const request = { memory: "2g" };
  const args = ["gpu-client", "context", "hold"];
  const containers: Container[] = [];
  for (let made = 0; made < SLICES; made++) {
    containers.push(await Container.start(host, { request, args, gpus: [made % GPUS] }));
  }
  const { pid = NaN } = (await startAgent(host)).child;
  await sleep(2000);

  const [startMs, startCpuMs] = [performance.now(), cpuMs(pid)];
  for (let done = 0; done < SECONDS; done += SCRAPE_SECONDS) {
    await Promise.all([scrape(host), sleep(SCRAPE_SECONDS * 1000)]);
  }
  const percent = (100 * (cpuMs(pid) - startCpuMs)) / (performance.now() - startMs);
  console.log(`Simulated: ${SLICES} slices on ${GPUS} GPUs, scraped every ${SCRAPE_SECONDS} s`);
  console.log(`CPU: ${percent.toFixed(2)}% of a core`);

  const delays: number[] = [];
  for (const container of containers.slice(0, KILLS)) {
    const offender = await container.client();
    await offender.must("context", `sleep ${Math.floor(Math.random() * 500)}`, "alloc 4g raw");
    const overAt = Date.now();
    delays.push(Date.parse((await killOf(host, offender.hostPid)).time) - overAt);
  }
  console.log(`From over the limit to killed: ${Math.min(...delays)} to ${Math.max(...delays)} ms`);
} finally {
  await host.stop();
}
