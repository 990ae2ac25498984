/** A running gpu-client. docs/testing.md lists its commands. */
import type { ChildProcessWithoutNullStreams } from "node:child_process";
import { Dialogue, type Result } from "./processes.js";

/** CUDA's status for a full card. */
export const OUT_OF_MEMORY = 2;

/** The routes of `alloc` that take video memory through libc's ioctl. */
export const VIDEO_ROUTES = [
  "device",
  "short",
  "xfer",
  "heap",
  "heap-unnamed",
  "heap-xfer",
  "heap-tiled",
  "heap-range",
];

/** The routes whose calls look similar, but take no video memory. */
export const HOST_ROUTES = [
  "host",
  "pinned",
  "semaphores",
  "virtual",
  "whole-card",
  "heap-host",
  "heap-any",
  "heap-virtual",
];

/** An answer has a status, 0 for success, and those of the other members that suit the command. */
export type Answer = Readonly<{
  status: number;
  id: number;
  count: number;
  steps: number;
  wrongWords: number;
  pid: number;
  fd: number;
  client: number;
  handle: number;
  total: number;
  free: number;
  used: number;
  reserved: number;
  percent: number;
  granted: number;
  refused: number;
  failed: number;
  uuid: string;
  processes: readonly Readonly<{ pid: number; used: number; percent: number }>[];
}>;

export class Client {
  private constructor(
    private readonly dialogue: Dialogue,
    /** As the program itself sees it. */
    readonly pid: number,
    readonly hostPid: number,
  ) {}

  /**
   * Takes over any child whose stdin and stdout lead to a gpu-client: `docker run -i`, `srun`.
   * Only with `hostPid`, which maps its own PID to the host's, can it be signalled.
   */
  static async over(
    child: ChildProcessWithoutNullStreams,
    hostPid?: (pid: number) => number | Promise<number>,
  ): Promise<Client> {
    const dialogue = new Dialogue(child);
    const { pid } = (await dialogue.ask("pid")) as Answer;
    return new Client(dialogue, pid, (await hostPid?.(pid)) ?? NaN);
  }

  /** Runs a command, which may fail. */
  async ask(command: string): Promise<Answer> {
    return (await this.dialogue.ask(command)) as Answer;
  }

  /** Runs commands that must succeed, and returns the last answer. */
  async must(command: string, ...more: string[]): Promise<Answer> {
    const answer = await this.ask(command);
    if (answer.status !== 0) throw new Error(`"${command}" failed with status ${answer.status}`);
    const [next, ...rest] = more;
    return next === undefined ? answer : this.must(next, ...rest);
  }

  signal(signal: NodeJS.Signals): void {
    process.kill(this.hostPid, signal);
  }

  kill(): Promise<Result> {
    this.signal("SIGKILL");
    return this.dialogue.ended;
  }

  /** Closes its input, on which it exits. */
  end(): Promise<Result> {
    return this.dialogue.end();
  }
}
