/** A private host with simulated GPUs, on which a test may install and run anything. */
import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { chmodSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { Client } from "./client.js";
import {
  DEFAULT_SETTINGS,
  Driver,
  type Gpu,
  type GpuModel,
  type Settings,
  makeGpus,
} from "./driver.js";
import { GPUSLICE, ROOT, SIM, buildSim } from "./paths.js";
import { Dialogue, type Result, outcome, outputOf } from "./processes.js";

export type HostOptions = Partial<Settings> &
  Readonly<{
    /** How many H100s (4 unless told), or how each GPU differs from one. */
    gpus?: number | readonly Partial<GpuModel>[];
  }>;

export type RunOptions = Readonly<{
  /** Added to a bare environment. */
  env?: Readonly<Record<string, string>>;
  cwd?: string;
  input?: string;
}>;

const PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/**
 * It has its own network, /dev and /run, and overlays on /etc, /usr and /var. It shares the test's
 * PIDs, cgroups, /tmp and checkout.
 */
export class Host {
  readonly driver: Driver;
  private readonly cleanups: (() => unknown)[] = [];

  private constructor(
    /** A scratch directory, the same inside and outside, that goes with the host. */
    readonly dir: string,
    readonly gpus: readonly Gpu[],
    private readonly daemon: Dialogue,
  ) {
    this.driver = new Driver(daemon);
  }

  static async start({ gpus: wanted = 4, ...settings }: HostOptions = {}): Promise<Host> {
    buildSim();
    const gpus = makeGpus(
      typeof wanted === "number" ? Array.from({ length: wanted }, () => ({})) : wanted,
    );
    const dir = mkdtempSync(join(tmpdir(), "gpuslice-"));
    chmodSync(dir, 0o755);
    const scratch = join(dir, ".layers");
    mkdirSync(scratch);
    const version = settings.version ?? DEFAULT_SETTINGS.version;
    const script = [join(ROOT, "test/sim/host.sh"), scratch, SIM, version];
    const minors = gpus.map(({ minor }) => String(minor));
    const daemon = spawn("unshare", ["--mount", "--net", ...script, ...minors], { env: { PATH } });
    daemon.stderr.pipe(process.stderr, { end: false });
    const host = new Host(dir, gpus, new Dialogue(daemon));
    try {
      await host.driver.set(settings);
      for (const gpu of gpus) await host.driver.addGpu(gpu);
    } catch (error) {
      await host.stop();
      throw error;
    }
    return host;
  }

  gpu(index = 0): Gpu {
    const gpu = this.gpus[index];
    if (!gpu) throw new Error(`the host has no GPU ${index}`);
    return gpu;
  }

  /** Where the test itself reaches one of the host's files or sockets. */
  path(inside: string): string {
    return join(`/proc/${this.daemon.child.pid}/root`, inside);
  }

  write(inside: string, content: string, mode = 0o644): void {
    mkdirSync(dirname(this.path(inside)), { recursive: true });
    writeFileSync(this.path(inside), content, { mode });
  }

  /** The command line that runs `command` on this host, under the same PID. It does not nest. */
  enter(command: readonly string[]): [string, string[]] {
    return [join(SIM, "gpu-sim"), ["enter", String(this.daemon.child.pid), ...command]];
  }

  /** Starts a command or daemon. It and all its descendants end with the host. */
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

  /** Something to do when the host stops, while it still works. The latest goes first. */
  defer(cleanup: () => unknown): void {
    this.cleanups.unshift(cleanup);
  }

  async stop(): Promise<void> {
    const failures: unknown[] = [];
    for (const cleanup of this.cleanups.splice(0))
      await Promise.resolve()
        .then(cleanup)
        .catch((error: unknown) => failures.push(error));
    await this.daemon.end();
    rmSync(this.dir, { recursive: true, force: true, maxRetries: 5 });
    if (failures.length > 0) throw new AggregateError(failures, "tidying up the host failed");
  }
}
