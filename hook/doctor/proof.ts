// Shows on a real GPU that the limits hold, by running the probe in a slice made by `gpuslice run`.
import { statSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { SliceError } from "../base/errors.js";
import { formatBytes, GIB } from "../base/units.js";
import { hostRamBytes } from "../linux/free-memory.js";
import { ownUserName } from "../linux/users.js";
import { decide } from "../policy/decide.js";
import type { Request } from "../policy/request/request.js";
import { describeGpu, type HostGpu } from "../policy/types.js";
import { listWithGroups, readMemberships } from "../slices/groups.js";
import { priorityFaultIn } from "../store/faults.js";
import { hostPaths } from "../store/paths.js";
import { type Finding, skip } from "./finding.js";
import { BLOCK_BYTES } from "./probe.js";
import {
  CAP_PERCENT,
  evaluateCap,
  evaluateMemory,
  evaluatePriority,
  evaluateWeights,
  LIMIT_BYTES,
  WEIGHTS,
} from "./proof-result.js";
import { addTrial, NO_PROGRESS } from "./steady-time.js";
import { type ProofContext, runTrials, type Trial } from "./trial.js";

/** Enough for a probe that nothing limits, so that a refusal can only be the limiter's. */
const NEEDED_BYTES = LIMIT_BYTES + 1.5 * GIB;
const BUSY_PERCENT = 5;

const BASELINE = {
  shape: "busy",
  fillBytes: 0,
  warmUpMs: 300,
  loadMs: 1000,
  coolDownMs: 0,
} as const;
/** No warm-up: a slice runs at full speed until throttling starts, and then repays the excess. */
const CAPPED = { ...BASELINE, fillBytes: LIMIT_BYTES + BLOCK_BYTES, warmUpMs: 0, loadMs: 4000 };
const COMPETING = { ...BASELINE, warmUpMs: 600, loadMs: 1200, coolDownMs: 700 };
const YIELDING = { ...BASELINE, shape: "single", warmUpMs: 1000, loadMs: 1000 } as const;
/** One is enough on a quiet host. A hypervisor can take the CPUs away for much of half a minute. */
const MAX_PRIORITY_TRIALS = 20;

/** Two competing slices fit where the capped one did. Having no cap overrides a host's default. */
const COMPETING_REQUEST = { memory: { bytes: LIMIT_BYTES / 2 }, compute: { percent: 100 } };

/** Uses the least busy of the GPUs that have room. */
export async function proveLimits(
  context: ProofContext,
  gpus: readonly HostGpu[],
): Promise<Finding[]> {
  const { monitor } = context;
  const busyPercent = (gpu: HostGpu): number => monitor.utilizationPercent(gpu) ?? 0;
  const ranked = gpus
    .map((gpu) => ({ gpu, obstacle: obstacleOn(gpu, context), busy: busyPercent(gpu) }))
    .sort((a, b) => Number(!!a.obstacle) - Number(!!b.obstacle) || a.busy - b.busy);
  if (!ranked[0]) return [skip("proof", "no GPU here can have a slice", "see the findings above")];
  const { gpu, obstacle } = ranked[0];
  if (obstacle) {
    const remedy = `run it again when ${formatBytes(LIMIT_BYTES)} and ${CAP_PERCENT}% are free, and within the host's maximum`;
    return [skip("proof", `no room for a trial slice: ${obstacle}`, remedy)];
  }

  const isIdle = async (): Promise<boolean> => {
    // The driver's utilization figure lags the load by up to a second.
    for (let tries = 0; tries < 6 && busyPercent(gpu) > BUSY_PERCENT; tries++) await sleep(250);
    return busyPercent(gpu) <= BUSY_PERCENT;
  };
  const [baseline] = (await isIdle())
    ? await runTrials(context, gpu, [{ slice: [], work: BASELINE }])
    : [];
  const slice = ["--memory", `${LIMIT_BYTES}b`, "--compute", `${CAP_PERCENT}%`];
  const work = baseline ? CAPPED : { ...CAPPED, loadMs: 0 };
  const [capped] = await runTrials(context, gpu, [{ slice, work }]);
  const memory = evaluateMemory(gpu, capped.memory, capped.driverBytes);
  if (!baseline || !(await isIdle())) {
    const busy = `${describeGpu(gpu)} is busy, and shares can only be measured on an idle one`;
    const remedy = "run it again later, or choose another with --gpu";
    return [
      ...memory,
      ...["compute cap", "weights", "priority"].map((check) => skip(check, busy, remedy)),
    ];
  }
  return [
    ...memory,
    evaluateCap((100 * capped.kernelsPerSecond) / baseline.kernelsPerSecond),
    await proveWeights(context, gpu),
    await provePriority(context, gpu, baseline.kernelsPerSecond),
  ];
}

async function proveWeights(context: ProofContext, gpu: HostGpu): Promise<Finding> {
  const skipped = skipUnlessTwoFit("weights", { weight: WEIGHTS.heavy }, gpu, context);
  if (skipped) return skipped;
  const [light, heavy] = await runTrials(context, gpu, [
    competing(["--weight", String(WEIGHTS.light)], COMPETING),
    competing(["--weight", String(WEIGHTS.heavy)], COMPETING),
  ]);
  return evaluateWeights(light.kernelsPerSecond, heavy.kernelsPerSecond);
}

/** It uses normal and low, which need no root, and work as high and normal do. */
async function provePriority(
  context: ProofContext,
  gpu: HostGpu,
  fullSpeed: number,
): Promise<Finding> {
  const skipped = skipUnlessTwoFit("priority", { priority: "normal" }, gpu, context);
  if (skipped) return skipped;
  const presence = statSync(hostPaths(context.config.stateDir).presence, { throwIfNoEntry: false });
  if (!presence?.size) {
    const detail = "slices find each other through a file that only root can create";
    return skip("priority", detail, "run it again with sudo");
  }
  // Every trial counts. There is another only while they show neither that it yields nor that it does not.
  let total = NO_PROGRESS;
  for (let trials = 1; ; trials++) {
    const [stream, low] = await runTrials(context, gpu, [
      {
        ...competing(["--priority", "normal"], { ...YIELDING, shape: "tokens" }),
        readsFault: true,
      },
      { ...competing(["--priority", "low"], YIELDING), readsFault: true },
    ]);
    total = addTrial(total, stream, low);
    const fault = priorityFaultIn(stream.fault) ?? priorityFaultIn(low.fault);
    const finding = evaluatePriority(total, fullSpeed, fault);
    if (finding.status !== "warn" || trials === MAX_PRIORITY_TRIALS) return finding;
  }
}

function skipUnlessTwoFit(
  check: string,
  request: Request,
  gpu: HostGpu,
  context: ProofContext,
): Finding | undefined {
  const isExclusive = context.monitor.computeMode(gpu) === "exclusive";
  const obstacle = isExclusive
    ? `${describeGpu(gpu)} is in exclusive mode`
    : refusalOf({ ...COMPETING_REQUEST, ...request }, gpu, context);
  const remedy = "run it again when two slices with no cap can share a GPU";
  return obstacle ? skip(check, `no room for two trial slices: ${obstacle}`, remedy) : undefined;
}

function competing(options: readonly string[], work: Trial["work"]): Trial {
  const memory = `${COMPETING_REQUEST.memory.bytes}b`;
  return { slice: ["--memory", memory, "--compute", "100%", ...options], work };
}

/** Why the host would not admit such a slice, if it would not. */
function refusalOf(
  request: Request,
  gpu: HostGpu,
  { config, monitor }: ProofContext,
): string | undefined {
  try {
    const user = ownUserName();
    const memberships = readMemberships(config, user);
    const slices = listWithGroups(config.stateDir, memberships);
    const host = { policy: config, inventory: monitor.inventory, slices, hostRamBytes };
    const asNamed = { ...request, select: { devices: ["all"] }, wait: { seconds: 0 } };
    const caller = { user, groups: memberships.get(user) };
    decide({ kind: "command", request: asNamed, ...caller, gpus: { names: [gpu.uuid] } }, host);
    return undefined;
  } catch (error) {
    if (error instanceof SliceError) return error.problem;
    throw error;
  }
}

function obstacleOn(gpu: HostGpu, context: ProofContext): string | undefined {
  const { monitor } = context;
  const request = { memory: { bytes: LIMIT_BYTES }, compute: { percent: CAP_PERCENT } };
  const refusal = refusalOf(request, gpu, context);
  if (refusal) return refusal;
  if (!monitor.takesNewProcess(gpu)) {
    return `the compute mode of ${describeGpu(gpu)} allows no further process`;
  }
  const { freeBytes } = monitor.memory(gpu);
  if (freeBytes >= NEEDED_BYTES) return undefined;
  return `${describeGpu(gpu)} has only ${formatBytes(freeBytes)} that is not in use`;
}
