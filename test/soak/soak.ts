/** Runs users, failures and checks side by side, and reports the first thing that goes wrong. */
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { startAgentAsUnit } from "../agent/agent.js";
import { type Call, type Host, ROOT, STATUS } from "../support/index.js";
import { ACTIONS, checkWritten, fill } from "./actions.js";
import { checkAdmissions, checkMemory, checkNothingLeft, ListingChecker } from "./invariants.js";
import { Job, type Soak } from "./job.js";
import { Journal } from "./journal.js";
import { Random } from "./random.js";
import { ENGINES, randomRequest, refusalIn, type Request } from "./requests.js";

const JOBS_AT_ONCE = 12;
const AGENT_UP_SECONDS = 8;
/** A soak goes on past its time until each of these has happened, so it proves as much anywhere. */
const GOALS = [
  ...ENGINES.map((engine) => `ran under ${engine}`),
  ...["seen in the queue", "suspended", "update", "kill -9", "agent restart", "driver fault hit"],
];
/** Once no job starts, all others end by themselves. If none does for this long, they are stuck. */
const DEADLOCK_MS = 180_000;
/** No program sees these fail: only the limiter makes them, and the last fails for the agent alone. */
const FAILING_CALLS: Call[] = [
  ...["pause", "switchCounts", "utilization", "channelState", "remap", "copy", "memoryInfo"],
];
const STALLING_CALLS: Call[] = ["videoMemory", "free", "pause", "copy", "memoryInfo"];

export type Options = Readonly<{ seed: number; seconds: number; podmanFlags: readonly string[] }>;

export class SoakRun {
  private readonly soak: Soak;
  private agent!: Awaited<ReturnType<typeof startAgentAsUnit>>;
  private lastEndMs = performance.now();
  private hasFailed = false;
  private areJobsOver = false;

  constructor(
    host: Host,
    private readonly options: Options,
  ) {
    const journal = new Journal(join(ROOT, `build/soak-${options.seed}.log`));
    const { podmanFlags } = options;
    this.soak = { host, podmanFlags, journal, jobs: new Set(), pauseFault: { untilMs: 0 } };
  }

  /** Returns the counts of what happened. */
  async run(): Promise<string> {
    const { host, journal } = this.soak;
    const listings = new ListingChecker(this.soak);
    this.agent = await startAgentAsUnit(host);
    const users = Array.from({ length: JOBS_AT_ONCE }, (_, at) => this.runJobs(at));
    try {
      await Promise.all([
        Promise.all(users).then(() => (this.areJobsOver = true)),
        this.disturb(),
        this.repeat(100, () => this.checkTruth()),
        this.repeat(1000, () => listings.check()),
      ]);
      await checkNothingLeft(host);
      await this.checkTruth();
      return journal.summary();
    } catch (cause) {
      this.hasFailed = true;
      const report = await this.report(cause);
      await this.endJobs(users);
      throw new Error(report, { cause });
    }
  }

  /** A container that is still starting would outlive the host's own cleanup. */
  private async endJobs(users: readonly Promise<void>[]): Promise<void> {
    await this.soak.host.driver.heal();
    for (const job of this.soak.jobs) if (job.programs.length > 0) job.kill();
    await Promise.race([Promise.allSettled(users), sleep(20_000)]);
  }

  private get shouldGoOn(): boolean {
    const { seconds, counts } = this.soak.journal;
    const isDone = seconds > this.options.seconds && GOALS.every((goal) => counts.has(goal));
    return !this.hasFailed && !isDone;
  }

  private async repeat(ms: number, check: () => Promise<void>): Promise<void> {
    for (; !this.areJobsOver && !this.hasFailed; await sleep(ms)) await check();
  }

  private async checkTruth(): Promise<void> {
    checkMemory(this.soak, (await this.soak.host.driver.present()).gpus);
    checkAdmissions(this.soak);
    const { child } = this.agent;
    if (!child.killed && (child.exitCode ?? child.signalCode) !== null)
      throw new Error("the agent ended by itself");
    if (performance.now() - this.lastEndMs > DEADLOCK_MS) throw new Error("no job ends any more");
  }

  private async runJobs(place: number): Promise<void> {
    await sleep(place * 200);
    for (let round = 0; this.shouldGoOn; round++) {
      const name = `job-${place}-${round}`;
      const random = new Random(`${this.options.seed} ${name}`);
      const engine = ENGINES[(place + round) % ENGINES.length];
      await this.runJob(name, randomRequest(random, engine), random).catch(async (cause) => {
        throw new Error(`${name}: ${cause.message}`, { cause });
      });
      this.lastEndMs = performance.now();
      await random.sleep(0, 1000);
    }
  }

  private async runJob(name: string, request: Request, random: Random): Promise<void> {
    const job = new Job(this.soak, name, request);
    job.note("start", JSON.stringify({ ...request, user: request.user.name }));
    this.soak.jobs.add(job);
    const refusal = await job.start().catch((error: Error) => error.message);
    if (refusal) job.note(`start refused (${refusalIn(refusal)})`, refusal);
    else await this.useUntilKilled(job, random);
    await job.remove();
    this.soak.jobs.delete(job);
  }

  /** Some jobs are killed wherever they happen to be. The rest must come to their end unaided. */
  private async useUntilKilled(job: Job, random: Random): Promise<void> {
    const kill = (): void => {
      job.note("kill -9");
      job.kill();
    };
    const timer = random.chance(0.25) ? setTimeout(kill, random.between(0, 5000)) : undefined;
    try {
      await this.use(job, random);
    } catch (error) {
      if (!job.isEnding) throw error;
    } finally {
      clearTimeout(timer);
    }
  }

  private async use(job: Job, random: Random): Promise<void> {
    const actor = { soak: this.soak, job, random };
    if (!(await job.reachGpu())) return job.note("gave up in the queue");
    const program = await job.addProgram(0);
    if (!program) return;
    job.note(`ran under ${job.request.engine}`, `on GPU ${program.gpu} as ${program.hostPid}`);
    await fill(actor);
    for (let left = random.between(3, 10); left > 0 && this.shouldGoOn && !job.isEnding; left--) {
      await random.pick(ACTIONS)(actor);
      await random.sleep(0, 600);
    }
    await checkWritten(actor);
    job.note("stop");
  }

  private async disturb(): Promise<void> {
    const random = new Random(`${this.options.seed} host`);
    const { journal } = this.soak;
    for (let restartAt = AGENT_UP_SECONDS; this.shouldGoOn; await random.sleep(500, 2500)) {
      await this.breakDriver(random);
      const downAt = journal.seconds;
      if (downAt < restartAt) continue;
      await this.restartAgent(random);
      // However slowly it starts, it is there for most of the time.
      restartAt = journal.seconds + AGENT_UP_SECONDS + 4 * (journal.seconds - downAt);
    }
  }

  private async restartAgent(random: Random): Promise<void> {
    const signal = random.pick(["SIGKILL", "SIGKILL", "SIGTERM"] as const);
    this.soak.journal.note("host", "agent restart", signal);
    this.agent.child.kill(signal);
    await this.agent.ended;
    await sleep(random.pick([0, 0, 500, 5000]));
    this.agent = await startAgentAsUnit(this.soak.host);
    this.soak.journal.note("host", "agent back");
  }

  private async breakDriver(random: Random): Promise<void> {
    const { host, journal, pauseFault } = this.soak;
    const [call, effect] = random.chance(0.7)
      ? [random.pick(FAILING_CALLS), { status: STATUS.generic }]
      : [random.pick(STALLING_CALLS), { stall: random.pick(["before", "after"] as const) }];
    journal.note("host", "driver fault", `${call} ${JSON.stringify(effect)}`);
    const { faultsHit } = await host.driver.present();
    const pid = call === "memoryInfo" && "status" in effect ? this.nvmlPid() : undefined;
    const refusesPauses = call === "pause" && "status" in effect;
    if (refusesPauses) pauseFault.untilMs = Infinity;
    await host.driver.inject(call, effect, { times: random.between(1, 5), pid });
    await random.sleep(200, 1000);
    await host.driver.heal();
    if (refusesPauses) pauseFault.untilMs = performance.now();
    if ((await host.driver.present()).faultsHit > faultsHit) journal.count("driver fault hit");
  }

  /** The agent calls NVML in a child, if it has one at present. */
  private nvmlPid(): number {
    const { pid } = this.agent.child;
    return parseInt(readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8")) || pid!;
  }

  private async report(cause: unknown): Promise<string> {
    const { host, journal, jobs } = this.soak;
    const problem = cause instanceof Error ? cause.message : String(cause);
    const name = /job-\d+-\d+/.exec(problem)?.[0];
    const waits = [...jobs].flatMap((job) =>
      job.pending ? `${job.name}: ${job.pending.command}` : [],
    );
    return [
      `${problem}\nGPUSLICE_TEST_SEED=${this.options.seed}, after ${journal.summary()}`,
      ...(name ? [`The last actions of ${name}:\n${journal.latest(25, name)}`] : []),
      `The end of ${journal.path}:\n${journal.latest(20)}`,
      `Unanswered:\n${waits.join("\n")}`,
      `gpuslice ps:\n${(await host.gpuslice("ps")).stdout}`,
      `The agent:\n${this.agent?.said().slice(-2000)}`,
    ].join("\n\n");
  }
}
