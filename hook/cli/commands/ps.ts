// `gpuslice ps`: prints a table with a row for each GPU of each slice.
import { SliceError } from "../../base/errors.js";
import { escapeControls, toJson } from "../../base/text.js";
import { formatBytes, formatPercent, formatSeconds } from "../../base/units.js";
import { type GpuStatus, readLiveStatus, type SliceStatus } from "../../slices/status.js";
import { loadConfig } from "../../store/config-file.js";
import { readListing } from "../../store/listing.js";
import { type Command, JSON_OPTION, STRING_OPTION } from "../command.js";
import { warnOfRecords } from "../record-warnings.js";
import { parseFilters } from "../slice-filter.js";
import { describeSwapping, formatIdle } from "../swap-listing.js";
import { formatTable } from "../table.js";
import { CANNOT_YIELD, warnOfSmallLimit } from "../warnings.js";

const LISTED_PROCESSES = 4;
const HEADINGS = [
  ...["NAME", "USER", "GPU", "LIMIT", "USED", "PEAK", "REFUSED"],
  ...["CAP", "WEIGHT", "PRIORITY", "UTIL", "THROTTLED", "YIELDED", "IDLE", "PIDS (HOST:INSIDE)"],
];

function rowOf(slice: SliceStatus, gpu: GpuStatus): string[] {
  const measured = (text: string): string => (slice.isUsageReadable ? text : "?");
  const pids = gpu.processes.map(({ hostPid, pid }) => `${hostPid ?? "?"}:${pid}`);
  const unlisted = pids.splice(LISTED_PROCESSES).length;
  return [
    slice.name,
    slice.user ?? "-",
    String(gpu.index),
    gpu.limitBytes === null ? "-" : formatBytes(gpu.limitBytes),
    measured(formatBytes(gpu.usedBytes)),
    measured(formatBytes(gpu.peakBytes)),
    measured(String(gpu.refusals)),
    gpu.computePercent === null ? "-" : formatPercent(gpu.computePercent),
    String(gpu.weight),
    slice.priority,
    measured(formatPercent(Math.round(gpu.utilizationPercent))),
    measured(formatSeconds(gpu.throttledSeconds)),
    slice.canYield ? measured(formatSeconds(gpu.yieldedSeconds)) : "-",
    measured(slice.idleSeconds === null ? "-" : formatIdle(slice.idleSeconds)),
    measured([...pids, ...(unlisted > 0 ? [`+${unlisted}`] : [])].join(" ") || "-"),
  ];
}

function describeQueue(slices: readonly SliceStatus[]): string[] {
  const waiting = slices.flatMap(({ queue, ...slice }) => (queue ? { ...slice, ...queue } : []));
  const rows = waiting
    .sort((a, b) => (a.place ?? Infinity) - (b.place ?? Infinity))
    .map(({ place, name, user, priority, createdAt, reason }) => [
      String(place ?? "-"),
      name,
      user ?? "-",
      priority,
      formatSeconds(Math.round((Date.now() - Date.parse(createdAt)) / 1000)),
      reason,
    ]);
  return rows.length > 0
    ? ["", formatTable([["PLACE", "WAITING", "USER", "PRIORITY", "FOR", "REASON"], ...rows])]
    : [];
}

function notesOf({ name, fault, isUsageReadable }: SliceStatus): string[] {
  if (!isUsageReadable) return [`${escapeControls(name)}: its usage file cannot be read`];
  return fault === null ? [] : [`${escapeControls(name)} has a fault: ${fault}`];
}

function warningsOf({ name, gpus, canYield }: SliceStatus): string[] {
  const warnings = [
    ...warnOfSmallLimit(gpus.map(({ limitBytes }) => limitBytes)),
    ...(canYield ? [] : [CANNOT_YIELD]),
  ];
  return warnings.map((warning) => `${escapeControls(name)}: ${warning}`);
}

function describe(slices: readonly SliceStatus[]): string {
  const rows = slices.flatMap((slice) => slice.gpus.map((gpu) => rowOf(slice, gpu)));
  return [
    formatTable([HEADINGS, ...rows]),
    ...slices.flatMap(notesOf),
    ...slices.flatMap(warningsOf),
    ...describeSwapping(slices),
    ...describeQueue(slices),
  ].join("\n");
}

const command: Command<{ json: boolean; quiet: boolean; filter: string[] }> = {
  command: "ps",
  describe: "List the slices, their use and their processes",
  builder: (yargs) =>
    yargs
      .option("json", JSON_OPTION)
      .option("quiet", {
        alias: "q",
        type: "boolean",
        default: false,
        describe: "Print only the ids",
      })
      .option("filter", {
        ...STRING_OPTION,
        alias: "f",
        array: true,
        default: [] as string[],
        describe: "KEY=VALUE, for name, id, user, gpu, engine, state or swap",
      })
      .example("docker stop $($0 ps -q -f user=alice -f engine=docker)", ""),
  handler: ({ config, json, quiet, filter }) => {
    if (json && quiet)
      throw new SliceError("BAD_USAGE", "--json and --quiet are both given", "give one");
    const matches = parseFilters(filter);
    const { stateDir } = loadConfig(config);
    const listing = readListing(stateDir, { searchForLost: true });
    const matching = listing.live.filter(matches);
    if (quiet) for (const { id } of matching) console.log(escapeControls(id));
    else {
      const slices = readLiveStatus(stateDir, matching);
      console.log(json ? toJson(slices) : describe(slices));
    }
    warnOfRecords(stateDir, listing);
  },
};
export default command;
