/** Containers under real runc or crun. */
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { type Bundle, type BundleOptions, makeBundle } from "./bundle.js";
import { Client } from "./client.js";
import type { Machine } from "./machine.js";
import { type Result, outputOf, until } from "./processes.js";

/** `runtime` is "runc" by default: a name, or a path such as the wrapper's. */
export type ContainerOptions = BundleOptions & Readonly<{ runtime?: string }>;

export type ExecOptions = Readonly<{ env?: Readonly<Record<string, string>>; user?: string }>;

async function readPid(file: string): Promise<number> {
  return until(file, () => existsSync(file) && Number(readFileSync(file, "utf8")));
}

export class Container {
  readonly id: string;
  readonly bundle: Bundle;
  /** The host PID of the main process, once it has started. */
  pid = NaN;
  private readonly program: string;
  private execCount = 0;

  /** Only writes the bundle. Whatever is made of it is deleted when the host stops. */
  constructor(
    readonly host: Machine,
    options: ContainerOptions = {},
  ) {
    this.bundle = makeBundle(host, options);
    this.id = this.bundle.id;
    this.program = options.runtime ?? "runc";
    host.defer(() => this.remove());
  }

  /** Starts a container in the background. A refusal is an error with the runtime's message. */
  static async start(host: Machine, options: ContainerOptions = {}): Promise<Container> {
    const container = new Container(host, options);
    await container.start();
    return container;
  }

  /** Runs a container to its end, or to its refusal. */
  static run(host: Machine, options: ContainerOptions): Promise<Result> {
    const container = new Container(host, options);
    return container.runtime("run", "--bundle", container.bundle.dir, container.id);
  }

  /** Calls the runtime: `runtime("pause", container.id)`. */
  runtime(...args: string[]): Promise<Result> {
    return this.host.run([this.program, ...args]);
  }

  /** Also starts it again, after `remove`. */
  async start(): Promise<void> {
    const [log, pidFile] = [join(this.bundle.dir, "output"), join(this.bundle.dir, "pid")];
    const run = ["run", "--detach", "--pid-file", pidFile, "--bundle", this.bundle.dir, this.id];
    // Into a file, since the container would keep a pipe open.
    const redirect = ["sh", "-c", 'exec "$@" </dev/null >"$0" 2>&1', log];
    const result = await this.host.run([...redirect, this.program, ...run]);
    outputOf({ ...result, stdout: this.output() }, `${this.program} run`);
    this.pid = await readPid(pidFile);
  }

  /** What the runtime and the main process have printed since `start`. */
  output(): string {
    return readFileSync(join(this.bundle.dir, "output"), "utf8");
  }

  private execFlags({ env = {}, user }: ExecOptions): string[] {
    const variables = Object.entries(env).flatMap((pair) => ["--env", pair.join("=")]);
    return ["exec", ...variables, ...(user ? ["--user", user] : [])];
  }

  exec(command: readonly string[], options: ExecOptions = {}): Promise<Result> {
    return this.runtime(...this.execFlags(options), this.id, ...command);
  }

  /** Runs a command that must succeed, and returns its output. */
  async must(command: readonly string[], options: ExecOptions = {}): Promise<string> {
    return outputOf(await this.exec(command, options), command.join(" "));
  }

  /** Starts a gpu-client inside, after `prefix` if there is one. */
  client(options: ExecOptions = {}, prefix: readonly string[] = []): Promise<Client> {
    const pidFile = join(this.bundle.dir, `exec-${this.execCount++}.pid`);
    const exec = [...this.execFlags(options), "--pid-file", pidFile, this.id];
    const child = this.host.spawn([this.program, ...exec, ...prefix, "gpu-client"]);
    return Client.over(child, () => readPid(pidFile));
  }

  /** Kills and deletes it, which runs the poststop hook. */
  async remove(): Promise<void> {
    await this.runtime("delete", "--force", this.id);
  }
}
