/** gpuslice chooses among two GPUs, and a container that fits on neither waits for room. */
import { startAgent } from "../agent/agent.js";
import type { Container } from "../support/container.js";
import { GiB } from "../support/driver.js";
import type { Host } from "../support/host.js";
import { say, show, step } from "./narrator.js";
import { type Stage, startContainer } from "./stage.js";

function start(host: Host, name: string, request: Record<string, string>): Promise<Container> {
  return startContainer(host, name, { gpus: [0, 1], request: { gpus: "auto", ...request } });
}

/** Asks CUDA inside the container. That blocks while the container waits. */
async function gpuOf(host: Host, container: Container): Promise<string> {
  const program = await container.client();
  const { uuid } = await program.must("device 0");
  const { total } = await program.must("context", "meminfo");
  return `${total / GiB} GiB on GPU ${host.gpus.findIndex((gpu) => gpu.uuid === uuid)}`;
}

export async function showPlacement({ machine: host }: Stage<Host>): Promise<void> {
  await startAgent(host);
  const place = async (name: string, user: string, memory: string): Promise<Container> => {
    const container = await start(host, name, { user, memory });
    say(name, `${user} asks for ${memory}, and gets ${await gpuOf(host, container)}`);
    return container;
  };

  step("Each container is given both 80 GB cards, and gpuslice.gpus=auto");
  await place("trainer", "ann", "50g");
  const tuner = await place("tuner", "ben", "40g");
  await place("notebook", "ben", "20g");

  step("The next fits on neither. With gpuslice.wait=true, its first CUDA call blocks");
  const large = await start(host, "large", { user: "cai", memory: "60g", wait: "true" });
  const admitted = gpuOf(host, large);
  await show(host, ["ps"]);

  step("tuner ends");
  await tuner.remove();
  say("large", `goes on, with ${await admitted}`);
}
