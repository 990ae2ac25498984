/** A Docker daemon of the test's own, on a simulated host. */
import { join } from "node:path";
import { CONTAINERS, type Gpu, GPUSLICE, type Host, program, until } from "../support/index.js";
import {
  annotationFlags,
  cgroupParent,
  CONTROL_FILES,
  type Daemon,
  type Engine,
  IMAGE,
  installRelease,
  type Job,
  makeImage,
  startDaemon,
  unpacked,
} from "./engine.js";

export const CLI = ["docker", "--config=/run/docker-client"];
export const DAEMON_JSON = "/etc/docker/daemon.json";
const NO_NETWORK = ["--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false"];

export const dockerNeeds = (release = "docker-26") => [...CONTAINERS, program(unpacked(release))];

/** Gives a container these of the host's GPUs. */
export function gpuFlags(host: Host, gpus: readonly Gpu[] = [host.gpu(0)]): string[] {
  return [
    ...gpus.map(({ minor }) => `--device=/dev/nvidia${minor}`),
    ...CONTROL_FILES.map((file) => `--volume=${file}:${file}`),
  ];
}

/** dockerd then makes no network, and keeps its containers below that cgroup. */
export function dockerdFlags(cgroup: string): string[] {
  return [...NO_NETWORK, `--cgroup-parent=${cgroup}`, "--exec-opt=native.cgroupdriver=cgroupfs"];
}

/** The calls that Docker and Podman spell alike. `flagsFor` gives those of `run`. */
export function dockerLike(
  host: Host,
  cli: string[],
  flagsFor: (job: Job) => string[],
  image = IMAGE,
): Engine {
  return {
    host,
    start: (name, job) =>
      host.run([
        ...cli,
        "run",
        "--detach",
        "--network=none",
        `--name=${name}`,
        ...flagsFor(job),
        image,
      ]),
    exec: (name) => [...cli, "exec", "--interactive", name],
    restart: (name) => host.must([...cli, "restart", "--time=0", name]),
    remove: (name) => host.run([...cli, "rm", "--force", name]),
  };
}

export class Docker {
  private daemon?: Daemon;
  private readonly cgroup: string;

  private constructor(readonly host: Host) {
    this.cgroup = cgroupParent(host);
  }

  /** Starts it as it was before gpuslice, with the test image loaded. */
  static async start(host: Host, { release = "docker-26", settings = {} } = {}): Promise<Docker> {
    await installRelease(host, release);
    host.write(DAEMON_JSON, JSON.stringify(settings));
    // The client finds Compose here, and none of the settings of whoever runs the tests.
    const plugins = join(unpacked(release), "usr/libexec/docker/cli-plugins");
    host.write(
      "/run/docker-client/config.json",
      JSON.stringify({ cliPluginsExtraDirs: [plugins] }),
    );

    const docker = new Docker(host);
    host.defer(async () => {
      const ids = (await host.run([...CLI, "ps", "--all", "--quiet"])).stdout.split("\n");
      await host.run([...CLI, "rm", "--force", ...ids.filter(Boolean)]);
      await docker.stop();
    });
    await docker.startDaemon();
    await docker.must("load", "--input", makeImage(host));
    return docker;
  }

  async startDaemon(): Promise<void> {
    const command = ["dockerd", ...dockerdFlags(this.cgroup)];
    this.daemon = await startDaemon(this.host, command, [...CLI, "info"]);
  }

  async stop(): Promise<void> {
    await this.daemon?.stop();
  }

  /** Does what the manual says: install, then reload. */
  async install(executable = GPUSLICE, ...flags: string[]): Promise<void> {
    await this.host.must([executable, "install", "docker", ...flags]);
    this.daemon?.reload();
    await until("Docker to reload", async () =>
      (await this.must("info", "--format={{json .Runtimes}}")).includes('"gpuslice"'),
    );
  }

  must(...args: string[]): Promise<string> {
    return this.host.must([...CLI, ...args]);
  }

  /** Asks by annotation and passes the devices itself, unless told other ways. */
  engine({
    ask = annotationFlags,
    gpu = gpuFlags(this.host),
    flags = [],
    image = IMAGE,
  } = {}): Engine {
    const flagsFor = (job: Job) => [...ask(job), ...(job.gpu === false ? [] : gpu), ...flags];
    return dockerLike(this.host, CLI, flagsFor, image);
  }
}
