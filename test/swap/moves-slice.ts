/**
 * A swapping slice that the test steers in the agent's place, by writing its limits file. So a move
 * starts at the moment that the test chooses, and nothing else moves.
 */
import { closeSync, openSync, readdirSync, writeSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { afterEach, beforeAll, expect } from "vitest";
import { slicePaths } from "../../hook/store/paths.js";
import { readRecord, type Slice } from "../../hook/store/records.js";
import { GPU_LIMITS, LIMITS } from "../../hook/store/region.js";
import { readSwapUsage, type SwapUsage } from "../../hook/store/swap-usage.js";
import { startAgent } from "../agent/agent.js";
import {
  type Call,
  type Client,
  CONTEXT_SET_UP_BYTES,
  Container,
  GiB,
  type Host,
  MiB,
  type ProcessTruth,
  suiteHost,
  until,
} from "../support/index.js";
import { configure } from "../support/slice-checks.js";

export const LIMIT_BYTES = 512 * MiB;
/** What a small context has that can move. */
export const CONTEXT_BUFFER_BYTES = 4 * MiB;
export const HOUR_MS = 3_600_000;

export class SteeredSlice {
  private clients: Client[] = [];

  private constructor(
    readonly host: Host,
    readonly container: Container,
    private readonly stateDir: string,
    private readonly record: Slice,
  ) {}

  /** It has all of the host's GPUs. The agent runs only for its admission. */
  static async start(host: Host, request: Record<string, string>): Promise<SteeredSlice> {
    configure(host, { swap: { hostMemory: "2g" } });
    const agent = await startAgent(host);
    const container = await Container.start(host, {
      gpus: host.gpus.map(({ index }) => index),
      request: { memory: `${LIMIT_BYTES / MiB}m`, swap: "true", ...request },
    });
    agent.child.kill("SIGKILL");
    await agent.ended;
    const stateDir = host.path("/run/gpuslice");
    const record = readRecord(stateDir, readdirSync(`${stateDir}/slices`)[0]);
    if ("unusable" in record) throw new Error("cannot read the slice's record");
    const slice = new SteeredSlice(host, container, stateDir, record);
    await slice.reset();
    return slice;
  }

  /** Kills the programs, and allows everything again. */
  async reset(): Promise<void> {
    for (const client of this.clients.splice(0)) await this.kill(client);
    await this.host.driver.heal();
    this.limit(this.record.gpus[0].memoryBytes!);
    this.allow(LIMIT_BYTES);
    this.allowOnHost(GiB);
    this.runFromHostAfter(HOUR_MS);
    for (const { index } of this.host.gpus)
      await until("an empty card", async () => !(await this.host.driver.truth(index)).usedBytes);
  }

  private put(offset: number, value: number, bytes: 4 | 8): void {
    const field = Buffer.alloc(8);
    field.writeBigUInt64LE(BigInt(value));
    const fd = openSync(slicePaths(this.stateDir, this.record.key).limits, "r+");
    writeSync(fd, field, 0, bytes, offset);
    closeSync(fd);
  }

  /** On one GPU, or on all. */
  allow(bytes: number, gpu?: number): void {
    for (const index of gpu === undefined ? this.host.gpus.keys() : [gpu])
      this.put(LIMITS.gpus + index * GPU_LIMITS.size + GPU_LIMITS.allowanceBytes, bytes, 8);
  }

  /** On the first GPU. */
  limit(bytes: number): void {
    this.put(LIMITS.gpus + GPU_LIMITS.memoryBytes, bytes, 8);
  }

  allowOnHost(bytes: number): void {
    this.put(LIMITS.hostAllowanceBytes, bytes, 8);
  }

  runFromHostAfter(ms: number): void {
    this.put(LIMITS.swapTimeoutMs, ms, 4);
  }

  /** What its processes report. */
  usage(): SwapUsage {
    const usage = readSwapUsage(this.stateDir, this.record);
    if (!usage) throw new Error("cannot read the slice's usage");
    return usage;
  }

  /** What the driver knows. */
  truth(client: Client, gpu = 0): Promise<ProcessTruth> {
    return this.host.driver.process(client.hostPid, gpu);
  }

  /** A program that has run these commands. CUDA numbers the GPUs as the host does. */
  async client(...commands: string[]): Promise<Client> {
    const client = await this.container.client({ env: { CUDA_DEVICE_ORDER: "PCI_BUS_ID" } });
    this.clients.push(client);
    for (const command of commands) await client.must(command);
    return client;
  }

  /** One with a small context, and a block with contents of its own for each `SIZE [ROUTE]`. */
  async program(...blocks: string[]): Promise<Client> {
    const client = await this.client("context 0 small");
    for (const block of blocks) await addBlock(client, block);
    return client;
  }

  async kill(client: Client): Promise<void> {
    this.clients = this.clients.filter((other) => other !== client);
    await client.kill();
  }

  async exit(client: Client) {
    this.clients = this.clients.filter((other) => other !== client);
    return client.end();
  }

  isOut(): boolean {
    const { gpus, any } = this.usage();
    return !any.movingOut && gpus.every((gpu) => gpu.residentBytes === gpu.unmovableBytes);
  }

  isIn(): boolean {
    const { gpus, any } = this.usage();
    return !any.movingIn && !any.paused && gpus.every(({ swappedBytes }) => swappedBytes === 0);
  }

  async moveOut(): Promise<void> {
    this.allow(0);
    await until("the move out", () => this.isOut());
  }

  async moveIn(): Promise<void> {
    this.allow(LIMIT_BYTES);
    await until("the move in", () => this.isIn());
  }

  /** Starts a move, and returns when it has stalled at that step. `heal` lets it go on. */
  async stallMove(direction: "out" | "in", client: Client, call: Call, skip = 0): Promise<void> {
    if (direction === "in") await this.moveOut();
    const { driver } = this.host;
    await driver.inject(call, { stall: "after" }, { skip, times: 1, pid: client.hostPid });
    this.allow(direction === "out" ? 0 : LIMIT_BYTES);
    await until("the move to stall", () => driver.stalledCalls());
  }

  /** Every byte of these blocks is right, and the GPU never touched an unmapped address. */
  async expectIntact(client: Client, ...ids: number[]): Promise<void> {
    for (const id of ids)
      expect(await client.ask(`check ${id}`), `block ${id}`).toMatchObject({
        status: 0,
        wrongWords: 0,
      });
    for (const { index } of this.host.gpus) {
      const { processes } = await this.host.driver.truth(index);
      expect(processes.find(({ pid }) => pid === client.hostPid)?.gpuFaults ?? 0).toBe(0);
    }
  }

  /** By the driver's count, a process with one context has only this much more on the card. */
  async expectLeftOnCard(client: Client, bytes = 0, gpu = 0): Promise<void> {
    expect((await this.truth(client, gpu)).usedBytes).toBe(CONTEXT_SET_UP_BYTES + bytes);
  }
}

/** The call has still not returned after that long. */
export async function expectToWait(answer: Promise<unknown>, ms: number): Promise<void> {
  expect(await Promise.race([answer, sleep(ms, "no answer")])).toBe("no answer");
}

let lastSeed = 0;

/** Returns its id and seed. */
export async function addBlock(client: Client, block: string) {
  const [{ id }, seed] = [await client.must(`alloc ${block}`), ++lastSeed];
  await client.must(`write ${id} ${seed}`);
  return { id, seed };
}

/** One slice for all the tests of a suite. Call the result inside a test. */
export function suiteSlice(gpuCount = 1, request: Record<string, string> = {}): () => SteeredSlice {
  const card = { totalBytes: 2 * GiB, usableBytes: 2 * GiB };
  const host = suiteHost({ gpus: Array.from({ length: gpuCount }, () => card) });
  let slice: SteeredSlice;
  beforeAll(async () => {
    slice = await SteeredSlice.start(host(), request);
  });
  afterEach(() => slice.reset());
  return () => slice;
}
