// `gpuslice inspect`: prints one slice's owner, limits, usage and processes.
import { toJson } from "../../base/text.js";
import { formatBytes, formatPercent, formatSeconds, sameUnitFor } from "../../base/units.js";
import { findSlice } from "../../slices/find.js";
import {
  type GpuStatus,
  type ProcessStatus,
  readStatus,
  type SliceStatus,
} from "../../slices/status.js";
import { loadConfig } from "../../store/config-file.js";
import { listSlices } from "../../store/listing.js";
import { type Command, JSON_OPTION, SLICE_ARGUMENT } from "../command.js";
import { formatIdle, gpuSwapFactsOf, swapFactsOf } from "../swap-listing.js";
import { formatTable } from "../table.js";
import { CANNOT_YIELD } from "../warnings.js";

const PROCESS_HEADINGS = ["HOST PID", "INSIDE", "MEMORY", "MANAGED", "UTIL", "KIND", "COMMAND"];

const from = (source: string | null): string => (source === null ? "" : ` (from ${source})`);

function describeOwner(slice: SliceStatus): string {
  const facts = {
    name: slice.name,
    user: slice.user,
    state: slice.queue
      ? `waiting, place ${slice.queue.place ?? "none"}: ${slice.queue.reason}`
      : slice.state,
    priority: slice.priority + (slice.canYield ? from(slice.prioritySource) : `; ${CANNOT_YIELD}`),
    engine: slice.engine,
    id: slice.id,
    key: slice.key,
    started: slice.createdAt,
    idle: slice.idleSeconds === null ? null : formatIdle(slice.idleSeconds),
    "host PID": slice.hostPid,
    cgroup: slice.cgroup,
    fault: slice.isUsageReadable ? slice.fault : "its usage file cannot be read",
  };
  return formatTable([
    ...Object.entries(facts).flatMap(([key, value]) => (value === null ? [] : [[key, `${value}`]])),
    ...swapFactsOf(slice),
  ]);
}

function describeUse(gpu: GpuStatus, isMeasured: boolean): string {
  const { limitBytes, computePercent, refusals, processes } = gpu;
  const size = sameUnitFor([limitBytes ?? 0, gpu.usedBytes, gpu.peakBytes, gpu.lastRefusedBytes]);
  const limits = [
    ["memory limit", (limitBytes === null ? "none" : size(limitBytes)) + from(gpu.memorySource)],
    [
      "compute cap",
      (computePercent === null ? "none" : formatPercent(computePercent)) + from(gpu.computeSource),
    ],
    ["weight", `${gpu.weight}${from(gpu.weightSource)}`],
  ];
  const use = [
    ["memory used", `${size(gpu.usedBytes)} (peak ${size(gpu.peakBytes)})`],
    ...gpuSwapFactsOf(gpu),
    ["refused", refusals ? `${refusals} (last: ${size(gpu.lastRefusedBytes)})` : "0"],
    ["utilization", formatPercent(gpu.utilizationPercent)],
    ["time busy", formatSeconds(gpu.busySeconds)],
    ["time throttled", formatSeconds(gpu.throttledSeconds)],
    ["time yielded", formatSeconds(gpu.yieldedSeconds)],
  ];
  const tables = [
    isMeasured ? [...limits, ...use] : limits,
    ...(processes.length > 0 ? [[PROCESS_HEADINGS, ...processes.map(rowOf)]] : []),
  ];
  return `GPU ${gpu.index} (${gpu.uuid})\n${tables
    .map(formatTable)
    .join("\n\n")
    .replace(/^(?=.)/gm, "  ")}`;
}

function rowOf(one: ProcessStatus): string[] {
  return [
    String(one.hostPid ?? "?"),
    String(one.pid),
    formatBytes(one.usedBytes),
    formatBytes(one.managedBytes),
    formatPercent(Math.round(one.utilizationPercent)),
    [one.isCompute && "compute", one.isGraphics && "graphics"].filter(Boolean).join("+") || "-",
    one.name ?? "?",
  ];
}

const command: Command<{ slice: string; json: boolean }> = {
  command: "inspect <slice>",
  describe: "Show one slice in full",
  builder: (yargs) => yargs.positional("slice", SLICE_ARGUMENT).option("json", JSON_OPTION),
  handler: (argv) => {
    const { stateDir } = loadConfig(argv.config);
    for (const slice of readStatus(stateDir, [findSlice(listSlices(stateDir), argv.slice)])) {
      const uses = slice.gpus.map((gpu) => describeUse(gpu, slice.isUsageReadable));
      console.log(argv.json ? toJson(slice) : [describeOwner(slice), ...uses].join("\n\n"));
    }
  },
};
export default command;
