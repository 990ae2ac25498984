/** A small simulated card with the agent, and swapping programs whose memory has known contents. */
import { expect } from "vitest";
import { startAgentAsUnit } from "../agent/agent.js";
import {
  type Client,
  Container,
  type ContainerOptions,
  type Host,
  MiB,
  testHost,
  until,
} from "../support/index.js";
import { configure, ps } from "../support/slice-checks.js";

export const CARD_BYTES = 560 * MiB;
export const BLOCK_BYTES = 24 * MiB;
/** In blocks, beside a small context. Two SMALL slices fit and three do not; two LARGE ones do not. */
export const SMALL = 4;
export const LARGE = 9;

export async function swapHost(swap = {}, settings = {}) {
  const host = await testHost({ gpus: [{ totalBytes: CARD_BYTES, usableBytes: CARD_BYTES }] });
  configure(host, { reservedMemory: "0", swap: { hostMemory: "4g", ...swap }, ...settings });
  return { host, agent: await startAgentAsUnit(host) };
}

export const limitFor = (blocks: number) => `${112 + (blocks * BLOCK_BYTES) / MiB}m`;

let lastSeed = 0;

/** Allocates blocks, and gives each its own contents. Returns their ids. */
export async function fillBlocks(client: Client, blocks: number): Promise<number[]> {
  await client.must("context 0 small");
  const ids: number[] = [];
  while (ids.length < blocks) {
    const { id } = await client.must(`alloc ${BLOCK_BYTES}`);
    await client.must(`write ${id} ${++lastSeed}`);
    ids.push(id);
  }
  return ids;
}

export async function checkBlocks(client: Client, ids: readonly number[]): Promise<void> {
  for (const id of ids)
    expect(await client.ask(`check ${id}`)).toMatchObject({ status: 0, wrongWords: 0 });
}

export class Program {
  private constructor(
    readonly host: Host,
    readonly container: Container,
    readonly client: Client,
    readonly ids: readonly number[],
  ) {}

  static async start(host: Host, blocks: number, options: ContainerOptions = {}) {
    const request = { memory: limitFor(blocks), swap: "true", ...options.request };
    const container = await Container.start(host, { ...options, request });
    const client = await container.client();
    return new Program(host, container, client, await fillBlocks(client, blocks));
  }

  get name(): string {
    return this.container.id;
  }

  /** Changes every block on the GPU, and waits for that. */
  async work(): Promise<void> {
    for (const id of this.ids) await this.client.must(`step ${id}`);
    await this.client.must("sync");
  }

  check(): Promise<void> {
    return checkBlocks(this.client, this.ids);
  }

  async train(): Promise<void> {
    await this.client.must(`train ${this.ids[0]}`);
  }

  async steps(): Promise<number> {
    return (await this.client.must("steps")).steps;
  }

  /** The driver's own figures. */
  truth() {
    return this.host.driver.process(this.client.hostPid);
  }

  async status() {
    const slice = (await ps(this.host)).find(({ name }) => name === this.name);
    return { ...slice.swap, ...slice.gpus[0].swap };
  }

  untilReason(reason: RegExp) {
    return until(`the reason ${reason}`, async () => reason.test((await this.status()).reason));
  }

  untilState(state: string) {
    return until(`the state ${state}`, async () => (await this.status()).state === state);
  }
}
