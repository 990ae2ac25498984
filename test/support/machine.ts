/** Somewhere to run commands and containers: this machine as it is, or a simulated host. */
import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { chmodSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Client } from "./client.js";
import { GPUSLICE } from "./paths.js";
import { type Result, outcome, outputOf } from "./processes.js";

export type RunOptions = Readonly<{
  /** Added to a bare environment. */
  env?: Readonly<Record<string, string>>;
  cwd?: string;
  input?: string;
}>;

export const PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

export function makeScratchDir(): string {
  const dir = mkdtempSync(join(tmpdir(), "gpuslice-"));
  chmodSync(dir, 0o755);
  return dir;
}

export class Machine<G extends Readonly<{ minor: number }> = Readonly<{ minor: number }>> {
  private readonly cleanups: (() => unknown)[] = [];

  constructor(
    /** A scratch directory that goes when the machine stops. */
    readonly dir: string,
    readonly gpus: readonly G[],
  ) {
    this.defer(() => rmSync(dir, { recursive: true, force: true, maxRetries: 5 }));
  }

  gpu(index = 0): G {
    const gpu = this.gpus[index];
    if (!gpu) throw new Error(`the host has no GPU ${index}`);
    return gpu;
  }

  /** The program and arguments that run `command` there, under the same PID. */
  enter([program = "", ...args]: readonly string[]): [string, string[]] {
    return [program, args];
  }

  /** Starts a command or daemon. */
  spawn(command: readonly string[], options: RunOptions = {}): ChildProcessWithoutNullStreams {
    const env = { PATH, HOME: "/root", ...options.env };
    return spawn(...this.enter(command), { env, cwd: options.cwd ?? this.dir });
  }

  /** Runs a command to its end. */
  run(command: readonly string[], options: RunOptions = {}): Promise<Result> {
    const child = this.spawn(command, options);
    child.stdin.on("error", () => undefined).end(options.input);
    return outcome(child);
  }

  /** Runs a command that must succeed, and returns its output. */
  async must(command: readonly string[], options: RunOptions = {}): Promise<string> {
    return outputOf(await this.run(command, options), command.join(" "));
  }

  /** Runs the built executable. */
  gpuslice(...args: string[]): Promise<Result> {
    return this.run([GPUSLICE, ...args]);
  }

  /** Starts a gpu-client outside any container, after `prefix` if there is one. */
  client(options: RunOptions = {}, prefix: readonly string[] = []): Promise<Client> {
    return Client.over(this.spawn([...prefix, "gpu-client"], options), (pid) => pid);
  }

  /** Registers a cleanup, which runs while the machine still works. The latest runs first. */
  defer(cleanup: () => unknown): void {
    this.cleanups.unshift(cleanup);
  }

  async stop(): Promise<void> {
    const failures: unknown[] = [];
    for (const cleanup of this.cleanups.splice(0))
      await Promise.resolve()
        .then(cleanup)
        .catch((error: unknown) => failures.push(error));
    if (failures.length > 0) throw new AggregateError(failures, "cleanup failed");
  }
}
