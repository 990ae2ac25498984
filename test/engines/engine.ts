/** What the tests need of an engine, and the pieces that their drivers share. */
import { execFileSync } from "node:child_process";
import { createHash, randomBytes } from "node:crypto";
import * as fs from "node:fs";
import { basename, join } from "node:path";
import {
  CACHE,
  Client,
  type Host,
  makeRootfs,
  outcome,
  removeCgroups,
  type Result,
  until,
} from "../support/index.js";

export const IMAGE = "localhost/gpu-client:latest";
/** Plain files on the simulated host, so they are mounted rather than passed as devices. */
export const CONTROL_FILES = ["/dev/nvidiactl", "/dev/nvidia-uvm"];
export const PREFIX = "/usr/local/libexec/gpuslice";

/** `request` is without the prefix: `{ memory: "2g" }`. A job has the host's GPU 0 unless told. */
export type Job = Readonly<{ request?: Readonly<Record<string, string>>; gpu?: boolean }>;

export type Engine = Readonly<{
  host: Host;
  /** Starts a container that idles. The result is what the engine's user sees. */
  start: (name: string, job: Job) => Promise<Result>;
  /** The command line that runs what follows it in the container, with stdin attached. */
  exec: (name: string) => string[];
  restart: (name: string) => Promise<unknown>;
  remove: (name: string) => Promise<unknown>;
}>;

export const newName = () => `job-${randomBytes(4).toString("hex")}`;
export const deviceOf = (host: Host) => `/dev/nvidia${host.gpu(0).minor}`;

/** Where setup.sh put a release. */
export function unpacked(name: string): string {
  return join(CACHE, "engines", name);
}

/** Links a release's programs into the host's /usr/local/bin. */
export async function installRelease(host: Host, name: string): Promise<void> {
  // containerd makes /opt/containerd.
  const layers = "lowerdir=/opt,upperdir=/run/opt,workdir=/run/opt.work";
  await host.must(["mkdir", "/run/opt", "/run/opt.work"]);
  await host.must(["mount", "-t", "overlay", "-o", layers, "overlay", "/opt"]);
  fs.mkdirSync(host.path("/usr/local/bin"), { recursive: true });
  for (const folder of ["usr/bin", "usr/sbin"].map((path) => join(unpacked(name), path))) {
    for (const program of fs.existsSync(folder) ? fs.readdirSync(folder) : []) {
      fs.rmSync(host.path(`/usr/local/bin/${program}`), { force: true });
      fs.symlinkSync(join(folder, program), host.path(`/usr/local/bin/${program}`));
    }
  }
}

export function annotationFlags({ request = {} }: Job): string[] {
  return Object.entries(request).map(([key, value]) => `--annotation=gpuslice.${key}=${value}`);
}

export function clientIn(engine: Engine, name: string, ...prefix: string[]): Promise<Client> {
  return Client.over(engine.host.spawn([...engine.exec(name), ...prefix, "gpu-client"]));
}

/** An archive in the form of `docker save`, which every engine loads. */
export function makeImage(host: Host, fill = makeRootfs, tag = IMAGE): string {
  const dir = fs.mkdtempSync(join(host.dir, "image-"));
  execFileSync("tar", ["-cf", "layer.tar", "-C", fill(join(dir, "rootfs")), "."], { cwd: dir });
  const digest = createHash("sha256").update(fs.readFileSync(join(dir, "layer.tar")));
  const documents = {
    "config.json": {
      os: "linux",
      architecture: process.arch === "x64" ? "amd64" : process.arch,
      config: { Env: ["PATH=/usr/bin"], Cmd: ["gpu-client", "hold"], StopSignal: "SIGKILL" },
      rootfs: { type: "layers", diff_ids: [`sha256:${digest.digest("hex")}`] },
    },
    "manifest.json": [{ Config: "config.json", RepoTags: [tag], Layers: ["layer.tar"] }],
  };
  for (const [name, document] of Object.entries(documents)) {
    fs.writeFileSync(join(dir, name), JSON.stringify(document));
  }
  execFileSync("tar", ["-cf", "image.tar", "layer.tar", ...Object.keys(documents)], { cwd: dir });
  return join(dir, "image.tar");
}

/** A cgroup for all of a host's containers, which goes with the host. */
export function cgroupParent(host: Host): string {
  const name = basename(host.dir);
  host.defer(() => removeCgroups(name));
  return `/${name}`;
}

export type Daemon = Readonly<{
  reload: () => void;
  stop: () => Promise<Result>;
}>;

/** Returns once `probe` succeeds. If the daemon ends first, its output is the error. */
export async function startDaemon(host: Host, command: string[], probe: string[]): Promise<Daemon> {
  const child = host.spawn(command);
  let early: Result | undefined;
  const ended = outcome(child).then((result) => (early = result));
  await until(`${command[0]} to answer`, async () => {
    if (early) throw new Error(`${command[0]} ended:\n${early.stderr}`);
    return (await host.run(probe)).code === 0;
  });
  return {
    reload: () => void child.kill("SIGHUP"),
    stop: () => (child.kill("SIGTERM"), ended),
  };
}
