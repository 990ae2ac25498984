// Runs the probe on a GPU, by itself or in slices made by `gpuslice run`, and collects its reports.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { SliceError } from "../base/errors.js";
import { libraryDirsOf } from "../gpu/inventory.js";
import type { GpuMonitor } from "../gpu/monitor.js";
import { DRIVER_DEADLINE_MS, DriverStalled } from "../gpu/nvml.js";
import { isHostRoot } from "../linux/privileges.js";
import type { Config } from "../policy/config.js";
import type { HostGpu } from "../policy/types.js";
import { releaseSlices } from "../slices/release.js";
import { listSlices } from "../store/listing.js";
import { readUsage } from "../store/usage-file.js";
import type { LoadReport, MemoryReport, ProbeTask } from "./probe.js";

const SLICE_REMEDY = "fix what it names; if that is a CUDA call, report it with this output";
const DRIVER_REMEDY = "install the driver's libcuda and PTX compiler, and load nvidia-uvm";

export type ProofContext = Readonly<{
  config: Config;
  configPath: string | undefined;
  monitor: GpuMonitor;
}>;

/** `slice` has the options for `gpuslice run`. With none, the probe runs outside any slice. */
export type Trial = Readonly<{
  slice: readonly string[];
  work: Omit<ProbeTask, "uuid" | "nvmlLibrary">;
  readsFault?: boolean;
}>;

export type ProbeResult = LoadReport &
  Readonly<{
    memory: MemoryReport;
    driverBytes: number | undefined;
    /** With `readsFault`: what `ps` would have shown for its slice, half-way through the measured time. */
    fault: string | undefined;
  }>;

/** Runs a probe for each trial. Their loads start at the same moment, once all have a context. */
export async function runTrials<const Trials extends readonly Trial[]>(
  context: ProofContext,
  gpu: HostGpu,
  trials: Trials,
): Promise<{ [Index in keyof Trials]: ProbeResult }> {
  const probes = trials.map((trial) => startProbe(context, gpu, trial));
  await Promise.all(probes.map(({ ready }) => ready));
  const results = probes.map(({ finish }) => finish());
  await Promise.allSettled(results);
  if (isHostRoot()) releaseSlices(context.config); // clears away the slices that just ended
  return (await Promise.all(results)) as { [Index in keyof Trials]: ProbeResult };
}

export function probeEnvironment({ inventory }: GpuMonitor): NodeJS.ProcessEnv {
  const libraryDirs = [...libraryDirsOf(inventory), process.env.LD_LIBRARY_PATH];
  return {
    ...process.env,
    CUDA_CACHE_DISABLE: "1",
    LD_LIBRARY_PATH: libraryDirs.filter(Boolean).join(":"),
  };
}

function faultOf({ stateDir }: Config, pid: number | undefined): string | undefined {
  const slice = listSlices(stateDir).find(({ id }) => id === `run-${pid}`);
  return (slice && readUsage(stateDir, slice)?.fault) ?? undefined;
}

type Probe = Readonly<{ ready: Promise<unknown>; finish: () => Promise<ProbeResult> }>;

function startProbe(
  { config, configPath, monitor }: ProofContext,
  gpu: HostGpu,
  { slice, work, readsFault }: Trial,
): Probe {
  const task: ProbeTask = { uuid: gpu.uuid, nvmlLibrary: config.nvmlLibrary, ...work };
  const inSlice = [
    ...(configPath === undefined ? [] : ["--config", configPath]),
    ...["run", "--gpus", gpu.uuid, "--wait=false", ...slice, "--", process.execPath],
  ];
  const args = [...(slice.length > 0 ? inSlice : []), "doctor-probe", JSON.stringify(task)];
  const child = spawn(process.execPath, args, { env: probeEnvironment(monitor) });
  const ended = once(child, "close");
  let stderr = "";
  child.stderr.setEncoding("utf8").on("data", (text: string) => (stderr += text));

  // A probe that is stuck in the driver may outlast SIGKILL, and must not keep the doctor waiting.
  const abandon = (): void => {
    child.kill("SIGKILL");
    for (const stream of [child.stdin, child.stdout, child.stderr]) stream.destroy();
    child.unref();
  };
  let stall: DriverStalled | undefined;
  const unlessStalled = <T>(step: Promise<T>): Promise<T | undefined> =>
    new Promise((resolve, reject) => {
      const giveUp = (): void => {
        stall = new DriverStalled(DRIVER_DEADLINE_MS);
        resolve(undefined);
      };
      const timer = setTimeout(giveUp, stall ? 0 : DRIVER_DEADLINE_MS);
      void step.then(resolve, reject).finally(() => clearTimeout(timer));
    });

  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const nextReport = async <Report>(): Promise<Report | undefined> => {
    const line = await unlessStalled(lines.next());
    if (!line || line.done) return undefined;
    return line.value.startsWith("{") ? (JSON.parse(line.value) as Report) : nextReport();
  };
  const ready = nextReport<MemoryReport>();

  const finish = async (): Promise<ProbeResult> => {
    const memory = await ready;
    const driverBytes = memory && monitor.memoryByPid(gpu).get(memory.pid);
    child.stdin.destroy();
    let fault: string | undefined;
    const halfWayMs = work.warmUpMs + work.loadMs / 2;
    const look = readsFault
      ? setTimeout(() => (fault = faultOf(config, child.pid)), halfWayMs)
      : undefined;
    const load = await nextReport<LoadReport>();
    clearTimeout(look);
    await unlessStalled(ended);
    if (stall) throw stall;
    if (memory && load) return { memory, driverBytes, fault, ...load };

    const reason = stderr
      .trim()
      .split("\n")
      .at(-1)
      ?.replace(/^gpuslice: /, "");
    const ending = reason || `it ended with ${child.signalCode ?? child.exitCode}`;
    throw slice.length > 0
      ? new SliceError("HOST_FAULT", `the probe failed in a slice: ${ending}`, SLICE_REMEDY)
      : new SliceError("HOST_FAULT", `CUDA fails even without a slice: ${ending}`, DRIVER_REMEDY);
  };
  return { ready, finish: () => finish().finally(abandon) };
}
