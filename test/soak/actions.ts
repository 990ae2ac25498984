/** What a user does with a running slice. Each action checks its own outcome. */
import { expect } from "vitest";
import { type Call, MiB, OUT_OF_MEMORY, STATUS, until } from "../support/index.js";
import { CONTEXT_MIB, type Job, type Program, type Soak } from "./job.js";
import type { Random } from "./random.js";
import { cliOf, PRIORITIES, randomMemoryMib, refusalIn } from "./requests.js";

/** A process tests its copy channel once, with this much video memory that no limit counts. */
export const SELF_TEST_MIB = 2;
/** Larger blocks stay all zero, which is cheap for the simulated driver. */
const LARGEST_WRITTEN_MIB = 8;
/** A process trains on its first block, and never frees that. */
const TRAINED = 0;
const CALLS_OF_A_MOVE: Call[] = [
  ...["videoMemory", "free", "dup", "pin", "pause", "newRange", "freeRange", "map", "remap"],
  ...["copyToHost", "copyToGpu"],
];

export type Actor = Readonly<{ soak: Soak; job: Job; random: Random }>;
type Action = (actor: Actor) => Promise<unknown>;

async function allocate({ job, random }: Actor, program: Program, mib: number): Promise<void> {
  job.note("allocate", `${mib} MiB`);
  const answer = await job.must(program, `alloc ${mib}m`);
  program.blocks.set(answer.id, mib);
  if (mib <= LARGEST_WRITTEN_MIB)
    await job.must(program, `write ${answer.id} ${random.between(1, 1e6)}`);
}

/** Takes all that the limit leaves, or some of it. */
export async function fill(actor: Actor, program = actor.random.pick(actor.job.programs)) {
  const { job, random } = actor;
  const spareMib = random.pick([0, 0, 0, 32, 128]);
  for (let mib = 2; ; mib = random.pick([4, 8, 64, 64, 96])) {
    const leftMib = job.limitMib - job.heldMib(program.device) - spareMib;
    if (leftMib <= 0) return;
    await allocate(actor, program, Math.min(mib, leftMib));
  }
}

async function overreach({ job, random }: Actor) {
  const { client, device } = random.pick(job.programs);
  const command = `alloc ${job.limitMib - job.heldMib(device) + 2}m`;
  job.note("overreach", command);
  expect((await job.ask(client, command)).status, command).toBe(OUT_OF_MEMORY);
}

async function check(job: Job, program: Program, id: number) {
  job.note("check", `block ${id}`);
  await job.must(program, `check ${id}`);
}

export async function checkWritten({ job }: Actor, programs = job.programs) {
  for (const program of programs)
    for (const [id, mib] of program.blocks)
      if (mib <= LARGEST_WRITTEN_MIB) await check(job, program, id);
}

async function free({ job, random }: Actor, program = random.pick(job.programs)) {
  const id = random.pick([...program.blocks.keys()].filter((each) => each !== TRAINED));
  if (id === undefined) return false;
  if (random.chance(0.3)) await check(job, program, id);
  job.note("free", `block ${id}`);
  await job.must(program, `free ${id}`);
  return program.blocks.delete(id);
}

/** Keeps the GPU busy, while something else may happen to the slice. */
async function train(actor: Actor) {
  const { job, random } = actor;
  const program = random.pick(job.programs);
  if (!program.blocks.has(TRAINED)) return;
  job.note("train");
  await job.must(program, `train ${TRAINED}`);
  await random.sleep(100, 1500);
  if (random.chance(0.5)) await random.pick([update, suspend, suspend, freeze])(actor);
  await job.must(program, "train stop");
  await check(job, program, TRAINED);
}

/** A limit is never lowered below what is held: the slice would keep memory that it has not reserved. */
async function update({ job, random }: Actor) {
  if (job.request.engine === "slurm") return;
  const before = { limitMib: job.limitMib, compute: job.compute };
  const limitMib = Math.max(randomMemoryMib(random), job.heldMib(0), job.heldMib(1));
  const compute = random.pick([0, 20, 40]);
  const [flag, change] = random.pick([
    [`--memory=${limitMib}m`, { limitMib }],
    [`--memory=${limitMib}m`, { limitMib }],
    [`--compute=${compute || 100}`, { compute }],
    [`--weight=${random.between(1, 1000)}`, {}],
    [`--priority=${random.pick(PRIORITIES)}`, {}],
  ]);
  const after = { ...before, ...change };
  job.limitMib = Math.min(before.limitMib, after.limitMib);
  job.compute = Math.min(before.compute, after.compute);
  job.highestLimitMib = Math.max(job.highestLimitMib, after.limitMib);
  job.note("update", flag);
  const { code, stderr } = await job.gpuslice("update", flag);
  if (code !== 0) job.note(`update refused (${refusalIn(stderr)})`, stderr);
  // With no answer, it is unknown whether the change has been made, or is yet to be.
  if (code !== 0 && refusalIn(stderr) === "no answer") job.kill();
  else Object.assign(job, code === 0 ? after : before);
}

/** The program makes no driver call meanwhile, so a fault can only hit the limiter's. */
async function suspend({ soak, job, random }: Actor) {
  if (!job.request.swap) return;
  const { driver } = soak.host;
  const attempt = async (action: string): Promise<boolean> => {
    job.note(action);
    const { code, stderr } = await job.gpuslice(action);
    if (code !== 0) job.note(`${action} failed (${refusalIn(stderr)})`, stderr);
    // Such a slice has been resumed, and goes on from host RAM.
    return code === 0 || refusalIn(stderr) === "it no longer fits";
  };
  const hasFault = random.chance(0.4);
  if (hasFault) {
    const call = random.pick(CALLS_OF_A_MOVE);
    const when = { skip: random.between(0, 6), times: random.between(1, 2) };
    job.note("fault in a move", `${call} ${JSON.stringify(when)}`);
    const pid = random.pick(job.programs).hostPid;
    await driver.inject(call, { status: STATUS.generic }, { ...when, pid });
  }
  try {
    if (await attempt("suspend")) {
      await random.sleep(0, 500);
      for (const program of job.programs) {
        const { usedBytes, groups } = (await job.truthOf(program))!;
        expect(groups, "a suspended process's channels").toMatchObject([{ paused: true }]);
        expect(usedBytes / MiB, "what a suspended process has on the GPU").toBeLessThanOrEqual(
          CONTEXT_MIB + SELF_TEST_MIB,
        );
      }
      job.note("suspended");
    }
    job.pending = { command: "gpuslice resume" };
    await until("a resume to work", () => attempt("resume"), Infinity);
    job.pending = undefined;
  } finally {
    if (hasFault) await driver.heal();
  }
}

/** A stopped process cannot make room for its neighbours. */
async function freeze({ job, random }: Actor) {
  const { hostPid } = random.pick(job.programs);
  job.note("freeze");
  job.signal(hostPid, "SIGSTOP");
  await random.sleep(100, 1500);
  job.signal(hostPid, "SIGCONT");
}

/** Starts a second process in a container, on its last GPU, or else ends the second process. */
async function toggleProcess(actor: Actor) {
  const { job, random } = actor;
  if (!cliOf(job.request)) return;
  const [first, second] = job.programs;
  if (second) {
    await checkWritten(actor, [second]);
    const isKilled = random.chance(0.5);
    job.note(isKilled ? "kill -9 a second process" : "end a second process");
    job.programs.pop();
    if (isKilled) job.signal(second.hostPid, "SIGKILL");
    await second.client.end();
    await until("the driver to drop the process", async () => !(await job.truthOf(second)));
    return;
  }
  const device = job.request.gpuCount - 1;
  while (job.limitMib - job.heldMib(device) < CONTEXT_MIB + 2)
    if (!(await free(actor, first))) return;
  job.note("start a second process");
  const program = await job.addProgram(device);
  if (program) await fill(actor, program);
}

export const ACTIONS: readonly Action[] = [
  ...[fill, free, overreach, checkWritten, train, train, train],
  ...[update, update, suspend, freeze, toggleProcess, toggleProcess],
];
