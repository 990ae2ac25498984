/** What must hold at every moment of a soak, and after it. */
import { expect } from "vitest";
import type { SliceStatus } from "../../hook/slices/status.js";
import { guardLog } from "../agent/agent.js";
import { Container, type GpuTruth, type Host, MiB, until } from "../support/index.js";
import { ps, traces } from "../support/slice-checks.js";
import { SELF_TEST_MIB } from "./actions.js";
import type { Job, Soak } from "./job.js";
import { CAPACITY_MIB, HOST_MEMORY_MIB, QUOTAS } from "./server.js";

/** Besides swapped memory, a process pins its context's buffer, a copy channel and a test pattern. */
const PINNED_MIB_PER_PROCESS = 8;
/** A wait counts as unexplained after both so long and so many listings, so a slow machine passes. */
const PATIENCE = { ms: 30_000, listings: 20 };

const sum = <T>(items: readonly T[], of: (item: T) => number): number =>
  items.reduce((total, item) => total + of(item), 0);

function atMost(what: string, value: number, most: number): void {
  if (value > most) throw new Error(`${what}: ${value}, but at most ${most} is allowed`);
}

/** By the driver's own figures. */
export function checkMemory({ jobs }: Soak, gpus: readonly GpuTruth[]): void {
  const attached = gpus.flatMap(({ processes }) => processes.filter((each) => each.attached));
  atMost(
    "MiB pinned in host RAM",
    sum(attached, ({ pinnedBytes }) => pinnedBytes / MiB - PINNED_MIB_PER_PROCESS),
    HOST_MEMORY_MIB,
  );
  for (const [index, { peakBytes, processes }] of gpus.entries()) {
    const selfTestsMib = SELF_TEST_MIB * Math.floor(CAPACITY_MIB / 100);
    atMost(`the peak of GPU ${index} in MiB`, peakBytes / MiB, CAPACITY_MIB + selfTestsMib);
    for (const { pid, gpuFaults } of processes) atMost(`GPU faults of ${pid}`, gpuFaults, 0);
    for (const { name, programs, request, highestLimitMib } of jobs) {
      const own = processes.filter(({ pid }) => programs.some(({ hostPid }) => hostPid === pid));
      const usedMib = sum(own, (each) => each.usedBytes / MiB - (request.swap ? SELF_TEST_MIB : 0));
      atMost(`MiB of ${name} on GPU ${index}`, usedMib, highestLimitMib);
    }
  }
}

/** By the requests of the slices that the driver has seen running, whatever gpuslice has stored. */
export function checkAdmissions({ jobs, host }: Soak): void {
  const running = [...jobs].filter((job) => job.programs.length > 0 && !job.isEnding);
  const totalMib = (job: Job): number => job.limitMib * job.request.gpuCount;
  for (const { index } of host.gpus) {
    const here = running.filter(({ programs }) => programs.some(({ gpu }) => gpu === index));
    const reservedMib = sum(here, (job) => (job.request.swap ? 0 : job.limitMib));
    const largestMib = Math.max(0, ...here.map((job) => (job.request.swap ? job.limitMib : 0)));
    const what = `MiB reserved on GPU ${index}, with its largest swapping slice`;
    atMost(what, reservedMib + largestMib, CAPACITY_MIB);
    atMost(
      `the caps on GPU ${index}`,
      sum(here, (job) => job.compute),
      100,
    );
  }
  const swapping = running.filter(({ request }) => request.swap);
  atMost("MiB of all swapping slices", sum(swapping, totalMib), HOST_MEMORY_MIB);
  for (const { users, memoryMib, slices } of QUOTAS) {
    // Slurm's jobs are never refused for a quota.
    const own = running.filter(({ request: r }) => users.includes(r.user) && r.engine !== "slurm");
    const whose = users.map(({ name }) => name).join();
    atMost(`MiB of ${whose}`, sum(own, totalMib), memoryMib);
    atMost(`slices of ${whose}`, own.length, slices);
  }
}

/** Compares `ps` with the jobs: all that run are listed, and none is held up for no reason. */
export class ListingChecker {
  private readonly unexplained = new WeakMap<object, { sinceMs: number; listings: number }>();

  constructor(private readonly soak: Soak) {}

  async check(): Promise<void> {
    const { host, jobs, journal } = this.soak;
    const started = [...jobs].filter((job) => job.hostPid !== undefined);
    const running = started.filter((job) => job.programs.length > 0);
    const slices = await ps(host);
    for (const { swap, queue } of slices) {
      if (queue) journal.count("seen in the queue");
      if (swap) journal.count(`seen ${swap.state}`);
    }
    for (const job of started.filter(({ isEnding }) => !isEnding)) {
      const slice = slices.find((each) => isOf(job, each));
      if (!slice && running.includes(job)) throw new Error(`ps does not list ${job.name}`);
      // The injected failures show for a moment, which they should.
      if (slice?.fault && !/the driver would not/.test(slice.fault))
        throw new Error(`ps shows a fault of ${job.name}: ${slice.fault}`);
      const reason = slice?.swap?.reason ?? slice?.queue?.reason;
      if (reason) job.note("ps gives a reason", reason);
      if (job.pending) this.checkReason(job.name, job.pending, slice);
    }
  }

  private checkReason(name: string, pending: NonNullable<Job["pending"]>, slice?: SliceStatus) {
    if (slice && hasReason(slice)) return void this.unexplained.delete(pending);
    const wait = this.unexplained.get(pending) ?? { sinceMs: performance.now(), listings: 0 };
    this.unexplained.set(pending, wait);
    if (++wait.listings > PATIENCE.listings && performance.now() - wait.sinceMs > PATIENCE.ms)
      throw new Error(`${name} is stuck in "${pending.command}", and ps gives no reason`);
  }
}

function isOf({ name, hostPid, request }: Job, slice: SliceStatus): boolean {
  if (request.engine !== "slurm") return slice.name === name;
  return slice.gpus.some(({ processes }) => processes.some((each) => each.hostPid === hostPid));
}

/** The agent is never away for long, so its absence explains no long wait. */
function hasReason({ queue, swap }: SliceStatus): boolean {
  if (queue) return queue.place !== null && queue.reason !== "";
  if (swap?.state.startsWith("moving")) return true;
  return /: (?!the agent)/.test(swap?.reason ?? "");
}

export async function checkNothingLeft(host: Host): Promise<void> {
  await until("ps to be empty", async () => (await ps(host)).length === 0);
  await until("the driver to have nothing", async () =>
    (await host.driver.present()).gpus.every(
      ({ usedBytes, processes }) => usedBytes === 0 && processes.length === 0,
    ),
  );
  // All of every GPU is free again. This start also removes the files of slices that were killed.
  const gpus = host.gpus.map(({ index }) => index);
  const request = { memory: `${CAPACITY_MIB}m`, compute: "99", user: "root" };
  await (await Container.start(host, { gpus, request })).remove();
  await expect.poll(() => traces(host), { timeout: 60_000, interval: 200 }).toEqual([]);
  expect(guardLog(host), "what the guard did").toEqual([]);
}
