/** A running slice as its user knows it: what was asked for, its processes, and what they hold. */
import { readlinkSync } from "node:fs";
import {
  type Answer,
  Client,
  type Host,
  MiB,
  type ProcessTruth,
  SMALL_CONTEXT_BYTES,
  until,
} from "../support/index.js";
import { asUid } from "../users/users.js";
import type { Journal } from "./journal.js";
import { cliOf, commandFor, type Request, WAIT_MS } from "./requests.js";

export const CONTEXT_MIB = SMALL_CONTEXT_BYTES / MiB;
const NO_DEVICE = 100;

export type Soak = Readonly<{
  host: Host;
  podmanFlags: readonly string[];
  journal: Journal;
  jobs: Set<Job>;
  /** When the driver last refused to pause channels. */
  pauseFault: { untilMs: number };
}>;

/** A process with one context. `device` is its number for CUDA, and `gpu` its index on the host. */
export type Program = Readonly<{
  client: Client;
  hostPid: number;
  device: number;
  gpu: number;
  /** Their sizes in MiB, by id. */
  blocks: Map<number, number>;
}>;

export class Job {
  readonly programs: Program[] = [];
  /** During an update, these are the lower of the old and the new value. */
  limitMib: number;
  compute: number;
  highestLimitMib: number;
  /** From here on, its slice may be gone. */
  isEnding = false;
  /** The command that waits for the GPU at present. */
  pending: Readonly<{ command: string }> | undefined;

  private readonly startMs = performance.now();
  private first!: Client;
  /** Of the first process. */
  hostPid!: number;

  constructor(
    private readonly soak: Soak,
    readonly name: string,
    readonly request: Request,
  ) {
    this.limitMib = this.highestLimitMib = request.memoryMib;
    this.compute = request.compute ?? 0;
  }

  note(event: string, detail?: string): void {
    this.soak.journal.note(this.name, event, detail);
  }

  /** Throws with the engine's output if it is refused. */
  async start(): Promise<void> {
    const { host } = this.soak;
    this.first = await Client.over(host.spawn(commandFor(this.request, this.name, this.soak)));
    const cli = cliOf(this.request);
    const inspect = (): Promise<string> =>
      host.must([...cli!, "inspect", "--format={{.State.Pid}}", this.name]);
    this.hostPid = cli
      ? await until("its PID", async () => Number(await inspect()))
      : this.first.pid;
  }

  heldMib(device: number): number {
    return this.programs
      .filter((program) => program.device === device)
      .flatMap(({ blocks }) => [CONTEXT_MIB, ...blocks.values()])
      .reduce((sum, mib) => sum + mib, 0);
  }

  async ask(client: Client, command: string): Promise<Answer> {
    this.pending = { command };
    const answer = await client.ask(command);
    this.pending = undefined;
    return answer;
  }

  async must({ client }: Program, command: string): Promise<Answer> {
    const answer = await this.ask(client, command);
    if (answer.status !== 0) throw new Error(`"${command}" gave ${JSON.stringify(answer)}`);
    return answer;
  }

  /** The only refusal allowed is that a capped slice gets no context if it could not be paused. */
  private async makeContext(client: Client, device: number): Promise<boolean> {
    const askedMs = performance.now();
    const { status } = await this.ask(client, `context ${device} small`);
    if (status === 0) return true;
    if (!this.compute || this.soak.pauseFault.untilMs <= askedMs)
      throw new Error(`a context is within the limit, but gave status ${status}`);
    this.note("no context under a cap while pausing fails");
    return false;
  }

  /** Waits in the queue, if the slice is there. Returns false if its deadline passed. */
  async reachGpu(): Promise<boolean> {
    const { status, count } = await this.ask(this.first, "device 0");
    const hasDeadline = this.request.wait?.endsWith("s");
    if (status === NO_DEVICE && hasDeadline && performance.now() - this.startMs >= WAIT_MS)
      return false;
    if (status !== 0) throw new Error(`its first GPU call gave status ${status}`);
    if (count !== this.request.gpuCount) throw new Error(`it sees ${count} GPUs`);
    return true;
  }

  /** The first call gives the first process a context. Later ones start a process in the container. */
  async addProgram(device: number): Promise<Program | undefined> {
    const { host } = this.soak;
    const isFirst = this.programs.length === 0;
    const exec = (): string[] => [...cliOf(this.request)!, "exec", "-i", this.name, "gpu-client"];
    const client = isFirst ? this.first : await Client.over(host.spawn(exec()));
    if (!(await this.makeContext(client, device))) {
      if (!isFirst) await client.end();
      return undefined;
    }

    const namespace = Number(/\d+/.exec(readlinkSync(`/proc/${this.hostPid}/ns/pid`)));
    const isIt = (each: ProcessTruth): boolean =>
      each.usedBytes > 0 && each.pidNamespace === namespace && each.innerPid === client.pid;
    const { gpus } = await host.driver.present();
    const gpu = gpus.findIndex(({ processes }) => processes.some(isIt));
    if (gpu < 0 || gpu !== (this.request.gpu ?? gpu)) throw new Error(`it runs on GPU ${gpu}`);
    const hostPid = gpus[gpu].processes.find(isIt)!.pid;
    const program = { client, hostPid, device, gpu, blocks: new Map() };
    this.programs.push(program);
    return program;
  }

  /** Runs a subcommand on this slice, as the user who started it. */
  gpuslice(subcommand: string, ...flags: string[]) {
    const { engine, user } = this.request;
    const caller = engine === "user run" ? asUid(user.uid) : [];
    return this.soak.host.run([...caller, "gpuslice", subcommand, this.name, ...flags]);
  }

  kill(): void {
    this.signal(this.hostPid, "SIGKILL");
    this.isEnding = true;
  }

  /** Once the job has been killed, its PIDs may be someone else's. */
  signal(hostPid: number, signal: NodeJS.Signals): void {
    if (!this.isEnding) process.kill(hostPid, signal);
  }

  /** Undefined once the driver has nothing of the process. */
  async truthOf({ hostPid, gpu }: Program): Promise<ProcessTruth | undefined> {
    const { gpus } = await this.soak.host.driver.present();
    return gpus[gpu].processes.find(({ pid }) => pid === hostPid);
  }

  async remove(): Promise<void> {
    this.isEnding = true;
    await this.first?.end();
    const cli = cliOf(this.request);
    if (cli) await this.soak.host.run([...cli, "rm", "--force", this.name]);
  }
}
