/** Two containers share a GPU under runc. One hits its limit, and the other goes on. */
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { type Client, OUT_OF_MEMORY } from "../support/client.js";
import { Container } from "../support/container.js";
import { MiB } from "../support/driver.js";
import { GPUSLICE } from "../support/paths.js";
import { type Stage, setStage } from "./stage.js";

const BLOCK_MIB = 256;

type Reservation = Readonly<{ name: string; container: Container; program: Client }>;

function say(name: string, text: string): void {
  console.log(`  ${name.padEnd(7)} ${text}`);
}

async function moveIn(
  { machine, options }: Stage,
  name: string,
  memory: string,
): Promise<Reservation> {
  const id = `${name}-${process.pid}`;
  const container = await Container.start(machine, { ...options, id, request: { memory } });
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

async function perform(bare: Stage): Promise<void> {
  const { machine } = bare;
  const config = join(machine.dir, "config.json");
  const [stateDir, logFile] = [join(machine.dir, "state"), join(machine.dir, "log")];
  const historyDir = join(machine.dir, "history");
  writeFileSync(config, JSON.stringify({ stateDir, logFile, historyDir }));
  // The history is saved in the background, into the directory that the machine is about to remove.
  machine.defer(() => machine.run(["flock", join(stateDir, "spool/lock"), "true"]));
  const stage = { ...bare, options: { ...bare.options, config } };

  console.log("\nTwo containers start under runc, on one GPU:");
  const greedy = await moveIn(stage, "greedy", "2g");
  const steady = await moveIn(stage, "steady", "3g");

  console.log("\nOne hits its limit, and the other goes on:");
  const statuses = [await take(steady, 1024), await take(greedy, 6144), await take(steady, 1024)];

  console.log("\nnvidia-smi, inside each (a CUDA context takes about 0.5 GiB):");
  await showNvidiaSmi(greedy);
  await showNvidiaSmi(steady);

  console.log("\ngpuslice ps, on the host:");
  console.log((await machine.must([GPUSLICE, "--config", config, "ps"])).replace(/^(?=.)/gm, "  "));
  if (statuses.join() !== [0, OUT_OF_MEMORY, 0].join())
    throw new Error("only the greedy container should have run out of memory");
}

const stage = await setStage();
process.once("SIGINT", () => void stage.machine.stop().finally(() => process.exit(130)));
try {
  console.log(
    stage.isReal
      ? "Running on this machine's GPU."
      : "No GPU here, so the GPU and its driver are SIMULATED. runc and gpuslice are the real ones.",
  );
  await perform(stage);
} finally {
  await stage.machine.stop();
}
