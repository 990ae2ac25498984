/** A real Slurm on a simulated host: a controller, and two nodes with two 8-shard GPUs each. */
import { randomBytes } from "node:crypto";
import * as fs from "node:fs";
import { join } from "node:path";
import { afterAll, afterEach, beforeAll, expect } from "vitest";
import {
  CACHE,
  Client,
  GPUSLICE,
  H100,
  HOST,
  Host,
  type HostOptions,
  MiB,
  outputOf,
  program,
  removeCgroups,
  until,
} from "../support/index.js";
import { configure, ps } from "../support/slice-checks.js";

export const cached = (name: string) => join(CACHE, "slurm", name);

export const RELEASES = [
  { suite: "bookworm", release: "22.05" },
  { suite: "trixie", release: "24.11" },
];
export const needs = (...names: string[]) => [
  ...HOST,
  ...names.map((name) => program(join(cached(name), "complete"))),
];

/** The memory that so many of a GPU's 8 shards come to. */
export const shardBytes = (shards: number) =>
  Math.floor((H100.usableBytes * shards) / 8 / MiB) * MiB;

const HOME = "/run/user/1000";
const AS_USER = ["setpriv", "--reuid=1000", "--regid=1000", "--init-groups", "env", "-C", HOME];

export async function becomeDebian(host: Host, suite: string) {
  const script = join(import.meta.dirname, "become-debian.sh");
  await host.must([script, cached(suite), join(host.dir, ".debian")]);
}

type Options = Readonly<{
  host?: HostOptions;
  cgroups?: boolean;
  /** Runs slurmdbd and its database, on Debian 12 only. */
  accounting?: boolean;
  selection?: string[];
  files?: Record<string, string>;
  /** The executable that runs `install slurm`. */
  installer?: string;
}>;

export class Cluster {
  /** Their names are also those of cgroups, which are the real machine's. */
  readonly nodes: readonly [string, string];

  private said = "";

  private constructor(readonly host: Host) {
    const tag = `gpuslice${randomBytes(4).toString("hex")}n`;
    this.nodes = [`${tag}1`, `${tag}2`];
  }

  /** One cluster for a suite. Each test starts with no jobs, and must leave both nodes in service. */
  static forSuite(suite: string, options: Options = {}): () => Cluster {
    let cluster: Cluster;
    beforeAll(async () => {
      cluster = new Cluster(await Host.start(options.host));
      await cluster.start(suite, options).catch((cause) => {
        throw new Error(`Slurm did not start:\n${cluster.said}`, { cause });
      });
    });
    afterEach(async ({ task }) => {
      if (task.result?.state === "fail") console.error(cluster.logs());
      await cluster.cancelAll();
      fs.rmSync(cluster.host.path("/etc/gpuslice"), { recursive: true, force: true });
      expect(await cluster.nodeStates()).toMatch(/^((idle|planned)\n){2}$/);
    });
    afterAll(() => cluster?.stop());
    return () => cluster;
  }

  private async start(suite: string, options: Options) {
    const { host } = this;
    await becomeDebian(host, suite);
    const confs = { ...this.confs(suite, options), ...options.files };
    for (const [name, text] of Object.entries(confs)) host.write(`/etc/slurm/${name}`, text);
    await host.must([options.installer ?? GPUSLICE, "install", "slurm"]);

    this.daemon("munged", "--foreground", "--force");
    await until("munged", async () => (await host.run(["munge", "-n"])).code === 0);
    if (options.accounting) await this.startAccounting();
    this.daemon("slurmctld", "-D");
    await until("slurmctld", () => this.said.includes("Running as primary controller"));
    for (const node of this.nodes) this.daemon("slurmd", "-D", "-N", node);
    await until("both nodes", async () => (await this.nodeStates()) === "idle\nidle\n");
  }

  private daemon(...command: string[]) {
    const child = this.host.spawn(command);
    for (const stream of [child.stdout, child.stderr])
      stream.on("data", (text) => (this.said += text));
  }

  private async startAccounting() {
    const { host } = this;
    await host.must(["mkdir", "-p", "/run/mysqld/data"]);
    const flags = ["--user=root", "--datadir=/run/mysqld/data", "--socket=/run/mysqld/mysqld.sock"];
    this.daemon("mariadbd", "--no-defaults", ...flags, "--skip-networking", "--skip-grant-tables");
    await until("the database", () => this.said.includes("ready for connections"));
    const settings = [
      "DbdHost=localhost",
      "SlurmUser=root",
      "StorageType=accounting_storage/mysql",
    ];
    host.write("/etc/slurm/slurmdbd.conf", `${settings.join("\n")}\n`);
    fs.chmodSync(host.path("/etc/slurm/slurmdbd.conf"), 0o600);
    this.daemon("slurmdbd", "-D");
    await until("slurmdbd", () => /slurmdbd version \S+ started/.test(this.said));
  }

  private confs(suite: string, { cgroups = false, accounting = false, selection = [] }: Options) {
    const lines = (...all: string[]) => `${all.join("\n")}\n`;
    const gpuLines = (node: string, place: number) =>
      [0, 1].map((each) => {
        const { minor } = this.host.gpu(2 * place + each);
        return `NodeName=${node} Name=gpu File=/dev/nvidia${minor}`;
      });
    const tracking = cgroups
      ? [
          "ProctrackType=proctrack/cgroup",
          "TaskPlugin=task/cgroup",
          "PrologFlags=Contain",
          "JobContainerType=job_container/tmpfs",
        ]
      : ["ProctrackType=proctrack/linuxproc", "TaskPlugin=task/none"];
    const limits = ["ConstrainDevices=yes", "ConstrainRAMSpace=yes"];
    const none = suite === "bookworm" ? [] : ["CgroupPlugin=disabled"];
    return {
      "slurm.conf": lines(
        ...["ClusterName=test", "SlurmctldHost=localhost(127.0.0.1)", "SlurmUser=root"],
        ...["StateSaveLocation=/run/slurmctld", "SlurmdSpoolDir=/run/spool-%n"],
        ...["SlurmctldLogFile=/run/ctld.log", "SlurmdLogFile=/run/%n.log"],
        ...["SlurmctldPidFile=/run/ctld.pid", "SlurmdPidFile=/run/%n.pid"],
        ...["SelectType=select/cons_tres", "DefMemPerCPU=500"],
        `SelectTypeParameters=${["CR_CPU_Memory", ...selection].join()}`,
        ...["GresTypes=gpu,shard", "MpiDefault=none", "MailProg=/bin/true"],
        ...["SlurmdParameters=config_overrides", "MessageTimeout=60", "KillWait=5", ...tracking],
        "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1",
        ...this.nodes.map(
          (node, place) =>
            `NodeName=${node} NodeHostname=localhost NodeAddr=127.0.0.1 Port=${7001 + place} ` +
            "CPUs=16 RealMemory=16000 Gres=gpu:2,shard:16",
        ),
        "PartitionName=all Nodes=ALL Default=YES",
        ...(accounting ? ["AccountingStorageType=accounting_storage/slurmdbd"] : []),
      ),
      "gres.conf": lines(...this.nodes.flatMap(gpuLines), "Name=shard Count=16"),
      "job_container.conf": lines(
        "AutoBasePath=true",
        ...this.nodes.map((node) => `NodeName=${node} BasePath=/run/tmp-${node}`),
      ),
      "cgroup.conf": lines(...(cgroups ? ["CgroupPlugin=cgroup/v1", ...limits] : none)),
    };
  }

  private async stop() {
    await this.host.stop();
    for (const node of this.nodes) await removeCgroups(`slurm_${node}`);
  }

  logs(): string {
    const paths = ["ctld", ...this.nodes].map((name) => this.host.path(`/run/${name}.log`));
    const tail = (path: string) => fs.readFileSync(path, "utf8").split("\n").slice(-8).join("\n");
    return paths.filter(fs.existsSync).map(tail).join("\n");
  }

  private async nodeStates() {
    return (await this.host.run(["sinfo", "--noheader", "--Node", "--format=%T"])).stdout;
  }

  private async cancelAll() {
    await this.host.must(["scancel", "--partition=all"]);
    await until("the queue to empty", async () => !(await this.host.must(["squeue", "-h"])));
  }

  /** Runs a shell command as an ordinary user. */
  run(command: string) {
    return this.host.run(this.asUser(command));
  }

  async must(command: string) {
    return outputOf(await this.run(command), command);
  }

  /** Starts `srun OPTIONS gpu-client`. */
  client(options: string) {
    const child = this.host.spawn(this.asUser(`exec srun ${options} gpu-client`));
    return Client.over(child, (pid) => pid);
  }

  private asUser(command: string) {
    return [...AS_USER, `HOME=${HOME}`, "sh", "-c", command];
  }

  /** Returns the job's id. */
  async submit(options: string, script: string, shell = "/bin/bash") {
    this.host.write(`${HOME}/job.sh`, `#!${shell}\n${script}\n`);
    return (await this.must(`sbatch --parsable ${options} job.sh`)).trim();
  }

  /** An allocation with no step in it. */
  async allocate(options: string) {
    const { stderr } = await this.run(`salloc --no-shell ${options}`);
    return /Granted job allocation (\d+)/.exec(stderr)?.[1] ?? expect.fail(stderr);
  }

  /** What a batch job has written so far. */
  output(name: string) {
    const path = this.host.path(`${HOME}/slurm-${name}.out`);
    return fs.existsSync(path) ? fs.readFileSync(path, "utf8") : "";
  }

  /** Waits for a batch job to end. */
  async outcome(id: string) {
    const state = await until(
      `job ${id} to end`,
      async () => {
        const now = await this.host.must(["squeue", "-h", "-t", "all", "-j", id, "-o", "%T"]);
        return !/PENDING|CONFIGURING|RUNNING|COMPLETING/.test(now) && now.trim();
      },
      100_000,
    );
    return { state, output: this.output(id) };
  }

  slices() {
    return ps(this.host);
  }

  configure(settings: object) {
    configure(this.host, settings);
  }
}

/** The totals that each `gpu-client context meminfo` in the output saw. */
export function totalsIn(output: string): number[] {
  return [...output.matchAll(/"total":\s*(\d+)/g)].map(([, bytes]) => Number(bytes));
}
