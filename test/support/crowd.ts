/** Many real slices on one host, each with a process that holds GPU memory. */
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { type Bundle, makeBundle, type Spec } from "./bundle.js";
import type { Host } from "./host.js";
import { GPUSLICE } from "./paths.js";
import { until } from "./processes.js";

export type Kind = "container" | "run";

export const CROWD_MEMORY = "64m";
const STARTS_AT_ONCE = 4;
const LOAD = ["gpu-client", "context 0 bare", "alloc 2m", "hold"];

function hasEnded(pid: number): boolean {
  try {
    return readFileSync(`/proc/${pid}/stat`, "utf8").includes(") Z ");
  } catch {
    return true;
  }
}

export class Crowd {
  /** The main process of each live slice. */
  pids: number[] = [];
  private made = 0;
  private template: Bundle | undefined;

  constructor(
    private readonly host: Host,
    private readonly kind: Kind,
  ) {
    // The containers' cgroups are the real machine's, and would outlast the host.
    const script = 'for id in $(ls /run/runc); do runc delete --force "$id"; done';
    if (kind === "container") host.defer(() => host.run(["sh", "-c", script]));
  }

  /** A `runc run` command for a new bundle. All share one rootfs, and none has a poststop hook. */
  runc(edit: (spec: Spec) => void, ...flags: string[]): string[] {
    this.template ??= makeBundle(this.host, { request: { memory: CROWD_MEMORY }, args: LOAD });
    const id = `${this.template.id}-${this.made++}`;
    const spec = structuredClone(this.template.spec);
    spec.root.path = this.template.rootfs;
    spec.linux.cgroupsPath = `/gpuslice-test-${id}`;
    spec.hooks.poststop = [];
    edit(spec);
    const dir = join(this.host.dir, id);
    mkdirSync(dir);
    writeFileSync(join(dir, "config.json"), JSON.stringify(spec));
    return ["runc", "run", ...flags, "--bundle", dir, id];
  }

  async fillTo(count: number): Promise<void> {
    let left = count - this.pids.length;
    const worker = async (_: unknown, number: number) => {
      while (left-- > 0) this.pids.push(await this.add(join(this.host.dir, `crowd-${number}`)));
    };
    await Promise.all(Array.from({ length: STARTS_AT_ONCE }, worker));
  }

  private async add(output: string): Promise<number> {
    const pidFile = `${output}.pid`;
    const [script, command] =
      this.kind === "run"
        ? ['"$@" & echo $!', [GPUSLICE, "run", `--memory=${CROWD_MEMORY}`, "--", ...LOAD]]
        : [`"$@" && cat ${pidFile}`, this.runc(() => {}, "--detach", "--pid-file", pidFile)];
    const redirected = script.replace('"$@"', `"$@" </dev/null >>${output} 2>&1`);
    writeFileSync(output, "");
    const pid = Number(await this.host.must(["sh", "-c", redirected, "-", ...command]));
    await until(`process ${pid} to allocate`, () => {
      const said = readFileSync(output, "utf8");
      if (hasEnded(pid)) throw new Error(`a slice ended early: ${said}`);
      return said.split('"status"').length > 2;
    });
    return pid;
  }

  /** Kills every other one. Their records stay until the next change to any slice. */
  async endHalf(): Promise<void> {
    const ended = this.pids.filter((_, at) => at % 2 === 1);
    this.pids = this.pids.filter((_, at) => at % 2 === 0);
    for (const pid of ended) process.kill(pid, "SIGKILL");
    await until("half of the slices to end", () => ended.every(hasEnded));
  }
}
