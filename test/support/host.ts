/** A private host with simulated GPUs, on which a test may install and run anything. */
import { spawn } from "node:child_process";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import {
  DEFAULT_SETTINGS,
  Driver,
  type Gpu,
  type GpuModel,
  type Settings,
  makeGpus,
} from "./driver.js";
import { Machine, PATH, makeScratchDir } from "./machine.js";
import { ROOT, SIM, buildSim } from "./paths.js";
import { Dialogue } from "./processes.js";
import { allowsRealTime, ORDINARY, REAL_TIME } from "./real-time.js";

export type HostOptions = Partial<Settings> &
  Readonly<{
    /** How many H100s (4 by default), or how each GPU differs from one. */
    gpus?: number | readonly Partial<GpuModel>[];
    /**
     * Runs the driver and every command under real-time scheduling, where the machine allows that, so
     * that a load keeps its timing to the millisecond beside other work. Not for containers: a kernel
     * with CONFIG_RT_GROUP_SCHED lets no such process into their cgroups.
     */
    realTime?: boolean;
  }>;

/**
 * It has its own network, /dev and /run, and overlays on /etc, /usr and /var. It shares the test's
 * PIDs, cgroups, /tmp and checkout. Everything started on it ends with it.
 */
export class Host extends Machine<Gpu> {
  readonly driver: Driver;

  private constructor(
    dir: string,
    gpus: readonly Gpu[],
    private readonly daemon: Dialogue,
    private readonly commandPrefix: readonly string[],
  ) {
    super(dir, gpus);
    this.driver = new Driver(daemon);
    this.defer(() => daemon.end());
  }

  static async start({ gpus: wanted = 4, realTime, ...settings }: HostOptions = {}): Promise<Host> {
    buildSim();
    const prefixes = realTime && allowsRealTime() ? REAL_TIME : ORDINARY;
    const gpus = makeGpus(
      typeof wanted === "number" ? Array.from({ length: wanted }, () => ({})) : wanted,
    );
    const dir = makeScratchDir();
    const scratch = join(dir, ".layers");
    mkdirSync(scratch);
    const version = settings.version ?? DEFAULT_SETTINGS.version;
    const script = [join(ROOT, "test/sim/host.sh"), scratch, SIM, version];
    const minors = gpus.map(({ minor }) => String(minor));
    const args = ["--mount", "--net", ...prefixes.driver, ...script, ...minors];
    const daemon = spawn("unshare", args, { env: { PATH } });
    daemon.stderr.pipe(process.stderr, { end: false });
    const host = new Host(dir, gpus, new Dialogue(daemon, { keepStdout: false }), prefixes.command);
    try {
      await host.driver.set(settings);
      for (const gpu of gpus) await host.driver.addGpu(gpu);
    } catch (error) {
      await host.stop();
      throw error;
    }
    return host;
  }

  /** Where the test itself reaches one of the host's files or sockets. */
  path(inside: string): string {
    return join(`/proc/${this.daemon.child.pid}/root`, inside);
  }

  read(inside: string): string {
    return readFileSync(this.path(inside), "utf8");
  }

  write(inside: string, content: string, mode = 0o644): void {
    mkdirSync(dirname(this.path(inside)), { recursive: true });
    writeFileSync(this.path(inside), content, { mode });
  }

  /** It does not nest: a process has room for one listener to its system calls. */
  override enter(command: readonly string[]): [string, string[]] {
    const args = ["enter", String(this.daemon.child.pid), ...this.commandPrefix, ...command];
    return [join(SIM, "gpu-sim"), args];
  }
}
