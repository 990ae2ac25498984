/** Two containers share a GPU under runc. One hits its limit, and the other goes on. */
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { type Client, OUT_OF_MEMORY } from "../support/client.js";
import type { Container } from "../support/container.js";
import { MiB } from "../support/driver.js";
import { say, show, step } from "./narrator.js";
import { type Stage, startContainer } from "./stage.js";

const BLOCK_MIB = 256;

type Reservation = Readonly<{ name: string; container: Container; program: Client }>;

async function start(
  { machine, options }: Stage,
  name: string,
  memory: string,
): Promise<Reservation> {
  const container = await startContainer(machine, name, { ...options, request: { memory } });
  const program = await container.client();
  const { total } = await program.must("context", "meminfo");
  say(name, `gpuslice.memory=${memory}: CUDA sees a card of ${total / MiB} MiB`);
  return { name, container, program };
}

/** Returns CUDA's status. */
async function take({ name, program }: Reservation, wantedMiB: number): Promise<number> {
  const { status, count } = await program.ask(`fill ${BLOCK_MIB}m ${wantedMiB / BLOCK_MIB}`);
  const error = status === OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : `CUDA error ${status}`;
  const ending = status === 0 ? "" : `, then ${error}`;
  say(name, `wants ${wantedMiB} MiB, gets ${count * BLOCK_MIB} MiB${ending}`);
  return status;
}

async function showNvidiaSmi({ name, container }: Reservation): Promise<void> {
  const query = ["--query-gpu=memory.used,memory.total", "--format=csv,noheader,nounits"];
  const [used, total] = (await container.must(["nvidia-smi", ...query])).trim().split(", ");
  say(name, `${used} MiB used of ${total} MiB`);
}

export async function showLimits(bare: Stage): Promise<void> {
  const { machine } = bare;
  const config = join(machine.dir, "config.json");
  const [stateDir, logFile] = [join(machine.dir, "state"), join(machine.dir, "log")];
  const historyDir = join(machine.dir, "history");
  writeFileSync(config, JSON.stringify({ stateDir, logFile, historyDir }));
  // The history is saved in the background, into the directory that the machine is about to remove.
  machine.defer(() => machine.run(["flock", join(stateDir, "spool/lock"), "true"]));
  const stage = { ...bare, options: { ...bare.options, config } };

  step("Two containers start under runc, on one GPU");
  const greedy = await start(stage, "greedy", "2g");
  const steady = await start(stage, "steady", "3g");

  step("One hits its limit, and the other goes on");
  const statuses = [await take(steady, 1024), await take(greedy, 6144), await take(steady, 1024)];

  step("nvidia-smi, inside each (a CUDA context takes about 0.5 GiB)");
  await showNvidiaSmi(greedy);
  await showNvidiaSmi(steady);

  await show(machine, ["ps"], config);
  if (statuses.join() !== [0, OUT_OF_MEMORY, 0].join())
    throw new Error("only the greedy container should have run out of memory");
}
