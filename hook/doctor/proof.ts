// Shows on a real GPU that the limits hold, by running the probe in a slice made by `gpuslice run`.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { SliceError } from "../base/errors.js";
import { formatBytes, GIB } from "../base/units.js";
import { libraryDirsOf } from "../gpu/inventory.js";
import type { GpuMonitor } from "../gpu/monitor.js";
import { isHostRoot } from "../linux/privileges.js";
import type { Config } from "../policy/config.js";
import { decide } from "../policy/decide.js";
import { describeGpu, type HostGpu } from "../policy/types.js";
import { releaseSlices } from "../slices/release.js";
import { listSlices } from "../store/listing.js";
import { type Finding, skip } from "./finding.js";
import { BLOCK_BYTES, type LoadReport, type MemoryReport, type ProbeTask } from "./probe.js";
import { CAP_PERCENT, evaluateCap, evaluateMemory, LIMIT_BYTES } from "./proof-result.js";

/** Enough for a probe that nothing limits, so that a refusal can only be the limiter's. */
const NEEDED_BYTES = LIMIT_BYTES + 1.5 * GIB;
const BUSY_PERCENT = 5;
const PROBE_DEADLINE_MS = 120_000;

const BASELINE = { fillBytes: 0, warmUpMs: 300, loadMs: 1000 };
/** No warm-up: a slice runs at full speed until throttling starts, and then repays the excess. */
const SLICED = { fillBytes: LIMIT_BYTES + BLOCK_BYTES, warmUpMs: 0, loadMs: 4000 };

const SLICE_REMEDY = "fix what it names; if that is a CUDA call, report it with this output";
const DRIVER_REMEDY = "install the driver's libcuda and PTX compiler, and load nvidia-uvm";

export type ProofContext = Readonly<{
  config: Config;
  configPath: string | undefined;
  monitor: GpuMonitor;
}>;

type ProbeResult = Readonly<{ memory: MemoryReport; driverBytes: number | undefined }> & LoadReport;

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
  const baseline = (await isIdle()) ? await probe(context, gpu, [], BASELINE) : undefined;
  const task = baseline ? SLICED : { ...SLICED, loadMs: 0 };
  const sliced = await probe(context, gpu, inSlice(context, gpu), task);
  const busy = `${describeGpu(gpu)} is busy, and the cap can only be measured on an idle one`;
  return [
    ...evaluateMemory(gpu, sliced.memory, sliced.driverBytes),
    baseline && (await isIdle())
      ? evaluateCap((100 * sliced.kernelsPerSecond) / baseline.kernelsPerSecond)
      : skip("compute cap", busy, "run it again later, or choose another with --gpu"),
  ];
}

function obstacleOn(gpu: HostGpu, { config, monitor }: ProofContext): string | undefined {
  const request = { memory: { bytes: LIMIT_BYTES }, compute: { percent: CAP_PERCENT } };
  try {
    const slices = listSlices(config.stateDir);
    const host = { policy: config, inventory: monitor.inventory, slices };
    decide({ kind: "command", request, gpus: { names: [gpu.uuid] } }, host);
  } catch (error) {
    if (error instanceof SliceError) return error.problem;
    throw error;
  }
  if (!monitor.takesNewProcess(gpu)) {
    return `the compute mode of ${describeGpu(gpu)} allows no further process`;
  }
  const { freeBytes } = monitor.memory(gpu);
  if (freeBytes >= NEEDED_BYTES) return undefined;
  return `${describeGpu(gpu)} has only ${formatBytes(freeBytes)} that is not in use`;
}

function inSlice({ configPath }: ProofContext, gpu: HostGpu): string[] {
  return [
    ...(configPath === undefined ? [] : ["--config", configPath]),
    ...["run", "--gpus", gpu.uuid, "--memory", `${LIMIT_BYTES}b`, "--compute", `${CAP_PERCENT}%`],
    ...["--", process.execPath],
  ];
}

async function probe(
  { config, monitor }: ProofContext,
  gpu: HostGpu,
  prefix: readonly string[],
  work: Omit<ProbeTask, "uuid" | "nvmlLibrary">,
): Promise<ProbeResult> {
  const task: ProbeTask = { uuid: gpu.uuid, nvmlLibrary: config.nvmlLibrary, ...work };
  const child = spawn(process.execPath, [...prefix, "doctor-probe", JSON.stringify(task)], {
    env: {
      ...process.env,
      CUDA_CACHE_DISABLE: "1",
      LD_LIBRARY_PATH: [...libraryDirsOf(monitor.inventory), process.env.LD_LIBRARY_PATH]
        .filter(Boolean)
        .join(":"),
    },
    stdio: ["ignore", "pipe", "pipe"],
    timeout: PROBE_DEADLINE_MS,
  });
  const ended = once(child, "close");
  let stderr = "";
  child.stderr.setEncoding("utf8").on("data", (text: string) => (stderr += text));

  let outcome: Partial<ProbeResult> = {};
  for await (const line of createInterface(child.stdout)) {
    if (!line.startsWith("{")) continue;
    const found = JSON.parse(line) as MemoryReport | LoadReport;
    outcome =
      "pid" in found
        ? { memory: found, driverBytes: monitor.memoryByPid(gpu).get(found.pid) }
        : { ...outcome, ...found };
  }
  await ended;
  if (isHostRoot()) releaseSlices(config); // clears away the slice that just ended
  const { memory, driverBytes, kernelsPerSecond } = outcome;
  if (memory && kernelsPerSecond) return { memory, driverBytes, kernelsPerSecond };

  const reason = stderr
    .trim()
    .split("\n")
    .at(-1)
    ?.replace(/^gpuslice: /, "");
  const ending = reason || `it ended with ${child.signalCode ?? child.exitCode}`;
  throw prefix.length > 0
    ? new SliceError("HOST_FAULT", `the probe failed in a slice: ${ending}`, SLICE_REMEDY)
    : new SliceError("HOST_FAULT", `CUDA fails even without a slice: ${ending}`, DRIVER_REMEDY);
}
