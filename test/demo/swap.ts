/** Two model servers that do not fit on the card together take turns on it. */
import { startAgent } from "../agent/agent.js";
import type { Client } from "../support/client.js";
import { MiB } from "../support/driver.js";
import type { Host } from "../support/host.js";
import { say, show, step } from "./narrator.js";
import { type Stage, startContainer } from "./stage.js";

/** It is small because memory that is swapped out takes real RAM. */
export const SMALL_CARD = { totalBytes: 720 * MiB, usableBytes: 720 * MiB };
const LIMIT = "600m";
const BLOCK_MIB = 24;
const BLOCKS = 12;

type Server = Readonly<{ name: string; id: string; program: Client; blocks: readonly number[] }>;

async function start(host: Host, name: string, seed: number): Promise<Server> {
  const container = await startContainer(host, name, { request: { memory: LIMIT, swap: "true" } });
  const program = await container.client();
  await program.must("context 0 small");
  const blocks: number[] = [];
  while (blocks.length < BLOCKS) {
    const { id } = await program.must(`alloc ${BLOCK_MIB}m`);
    await program.must(`write ${id} ${seed + id}`);
    blocks.push(id);
  }
  say(name, `loads a model of ${BLOCKS * BLOCK_MIB} MiB`);
  return { name, id: container.id, program, blocks };
}

async function answer({ name, program, blocks }: Server): Promise<void> {
  for (const id of blocks) await program.must(`check ${id}`); // fails if a byte has changed
  say(name, "reads its whole model back on the GPU, and every byte is right");
}

async function showCard(host: Host, servers: readonly Server[]): Promise<void> {
  for (const { name, program } of servers) {
    const { usedBytes } = await host.driver.process(program.hostPid);
    say(name, `has ${Math.round(usedBytes / MiB)} MiB on the card, by the driver's count`);
  }
}

export async function showSwap({ machine: host }: Stage<Host>): Promise<void> {
  await startAgent(host);
  const card = `${SMALL_CARD.totalBytes / MiB} MiB`;
  step(`Two servers with gpuslice.memory=${LIMIT} and gpuslice.swap=true share a card of ${card}`);
  const chat = await start(host, "chat", 100);
  const coder = await start(host, "coder", 200);
  await showCard(host, [chat, coder]);

  step("chat gets a request, so its memory moves back in, and the idle one makes room");
  await answer(chat);
  await showCard(host, [chat, coder]);
  await show(host, ["ps"]);

  await show(host, ["suspend", coder.id]);
  await show(host, ["resume", coder.id]);
  console.log();
  await answer(coder);
}
