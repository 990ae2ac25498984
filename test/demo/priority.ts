/** Two containers want all of one GPU's time, and one of them is given a higher priority. */
import type { SliceStatus } from "../../hook/slices/status.js";
import type { Client } from "../support/client.js";
import type { Container } from "../support/container.js";
import type { Host } from "../support/host.js";
import { GPUSLICE } from "../support/paths.js";
import { until } from "../support/processes.js";
import { say, show, step } from "./narrator.js";
import { type Stage, startContainer } from "./stage.js";

const SPAN_MS = 1000;
/** Kernels of 300 µs, 600 µs apart, like the tokens of a reply. */
const TOKENS = "load 300 600";

type Job = Readonly<{ container: Container; program: Client }>;

async function start(host: Host, name: string, work: string): Promise<Job> {
  const container = await startContainer(host, name, { request: { memory: "8g" } });
  const program = await container.client();
  await program.must("context", work);
  return { container, program };
}

async function hasYielded(host: Host, { container }: Job): Promise<boolean> {
  const output = await host.must([GPUSLICE, "inspect", container.id, "--json"]);
  return (JSON.parse(output) as SliceStatus).gpus.some(({ yieldedSeconds }) => yieldedSeconds > 0);
}

export async function showPriority({ machine: host }: Stage<Host>): Promise<void> {
  const service = await start(host, "service", TOKENS);
  const measure = async (jobs: Record<string, Job>): Promise<void> => {
    const pids = Object.values(jobs).map(({ program }) => [program.hostPid]);
    const shares = await host.driver.shares(pids, SPAN_MS);
    for (const [index, name] of Object.keys(jobs).entries())
      say(name, `gets ${Math.round(100 * (shares[index] ?? 0))}% of the GPU's time`);
  };

  step("A service streams a reply, one short kernel after another, alone on the GPU");
  await measure({ service });

  step("A training job starts, and each of those kernels has to wait for its turn");
  const trainer = await start(host, "trainer", "hog");
  await measure({ service, trainer });

  await show(host, ["update", service.container.id, "--priority", "high"]);
  step("The training job now yields for as long as the reply lasts");
  await until("the training job to yield", () => hasYielded(host, trainer));
  await measure({ service, trainer });

  step("The reply ends");
  await service.program.must("load 0");
  await measure({ service, trainer });
}
