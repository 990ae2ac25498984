// `gpuslice gpus`: lists the GPUs with their reservations and usage, or picks one for a request.
import { SliceError } from "../../base/errors.js";
import { toJson } from "../../base/text.js";
import { formatBytes, formatPercent } from "../../base/units.js";
import { GpuMonitor } from "../../gpu/monitor.js";
import type { Config } from "../../policy/config.js";
import { decide } from "../../policy/decide.js";
import type { Candidate } from "../../policy/placement.js";
import { isEmpty, requestFromOptions } from "../../policy/request/request.js";
import { type GpuOverview, readOverview } from "../../slices/overview.js";
import { loadConfig } from "../../store/config-file.js";
import { listSlices } from "../../store/listing.js";
import type { Slice } from "../../store/records.js";
import { readUsage } from "../../store/usage-file.js";
import { type Command, JSON_OPTION, STRING_OPTION } from "../command.js";
import { formatTable } from "../table.js";

const HEADINGS = [
  ...["GPU", "NAME", "SLICES", "CAPACITY", "RESERVED", "FREE"],
  ...["USED", "OUTSIDE", "CAPS", "UTIL", "UUID"],
];

function rowOf(gpu: GpuOverview): string[] {
  const { capacityBytes, reservedBytes, freeBytes, usedBytes, outsideBytes } = gpu;
  const figures = [
    ...[capacityBytes, reservedBytes, freeBytes, usedBytes, outsideBytes].map(formatBytes),
    formatPercent(gpu.reservedPercent),
    gpu.utilizationPercent === null ? "-" : formatPercent(gpu.utilizationPercent),
  ];
  const shown = gpu.isMig ? ["MIG", ...figures.map(() => "-")] : [`${gpu.sliceCount}`, ...figures];
  return [String(gpu.index), gpu.name, ...shown, gpu.uuid];
}

function unlimitedBytes(uuid: string, slices: readonly Slice[], { stateDir }: Config): number {
  return slices.reduce((total, slice) => {
    const slot = slice.gpus.findIndex((one) => one.uuid === uuid && one.memoryBytes === null);
    return total + (slot < 0 ? 0 : (readUsage(stateDir, slice)?.gpus[slot]?.usedBytes ?? 0));
  }, 0);
}

type Options = Record<"json" | "pick", boolean> & Record<"memory" | "compute", string | undefined>;

const command: Command<Options> = {
  command: "gpus",
  describe: "List the GPUs and their free capacity, or pick one for a request",
  builder: (yargs) =>
    yargs
      .option("pick", {
        type: "boolean",
        default: false,
        describe: "Print the UUID that fits best",
      })
      .option("memory", { ...STRING_OPTION, describe: "For --pick: 8g or 50%" })
      .option("compute", { ...STRING_OPTION, describe: "For --pick: a cap" })
      .option("json", JSON_OPTION)
      .example("$0 gpus --pick --memory 8g", "For docker run --gpus device=..."),
  handler: (argv) => {
    const request = requestFromOptions(argv);
    if (!argv.pick && !isEmpty(request)) {
      throw new SliceError("BAD_USAGE", "--memory and --compute go with --pick", "add it");
    }
    const config = loadConfig(argv.config);
    const monitor = new GpuMonitor(config.nvmlLibrary);
    const slices = listSlices(config.stateDir);
    const { gpus, failures } = readOverview(config, monitor, slices);
    for (const failure of failures) console.error(`gpuslice: ${failure}`);
    if (!argv.pick) {
      console.log(argv.json ? toJson(gpus) : formatTable([HEADINGS, ...gpus.map(rowOf)]));
      return;
    }

    const candidates = monitor.sliceable.flatMap((gpu): Candidate[] => {
      const seen = gpus.find(({ uuid }) => uuid === gpu.uuid);
      if (!seen || !monitor.takesNewProcess(gpu)) return [];
      const unreservedBytes = seen.outsideBytes + unlimitedBytes(gpu.uuid, slices, config);
      return [{ ...gpu, unreservedBytes, utilizationPercent: seen.utilizationPercent ?? 0 }];
    });
    const host = { policy: config, inventory: monitor.inventory, slices };
    const uuid = decide({ kind: "command", request, gpus: { anyOf: candidates } }, host)[0]?.uuid;
    console.log(argv.json ? toJson(gpus.find((gpu) => gpu.uuid === uuid)) : uuid);
  },
};
export default command;
