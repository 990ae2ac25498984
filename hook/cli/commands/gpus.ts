// `gpuslice gpus`: lists the GPUs with their reservations and usage, or picks one for a request.
import { SliceError } from "../../base/errors.js";
import { toJson } from "../../base/text.js";
import { formatBytes, formatPercent } from "../../base/units.js";
import { readDriver } from "../../gpu/inventory.js";
import { checkAnyGpuWorks } from "../../gpu/report.js";
import { hostRamBytes } from "../../linux/free-memory.js";
import { decide } from "../../policy/decide.js";
import { isEmpty, requestFromOptions } from "../../policy/request/request.js";
import { candidatesOf } from "../../slices/candidates.js";
import { type GpuOverview, overviewOf } from "../../slices/overview.js";
import { loadConfig } from "../../store/config-file.js";
import { readListing } from "../../store/listing.js";
import { type Command, JSON_OPTION, STRING_OPTION } from "../command.js";
import { warnOfRecords } from "../record-warnings.js";
import { formatTable } from "../table.js";

const HEADINGS = [
  ...["GPU", "NAME", "SLICES", "CAPACITY", "RESERVED", "FREE", "AVAILABLE"],
  ...["USED", "OUTSIDE", "CAPS", "UTIL", "UUID"],
];
const SWAP_HEADINGS = ["GPU", "SWAPPING", "LIMITS", "RESIDENT", "SWAPPED", "UNMOVABLE"];

function rowOf(gpu: GpuOverview): string[] {
  const { capacityBytes, reservedBytes, freeBytes, availableBytes, usedBytes, outsideBytes } = gpu;
  const figures = [
    ...[capacityBytes, reservedBytes, freeBytes, availableBytes].map(formatBytes),
    ...[usedBytes, outsideBytes].map(formatBytes),
    formatPercent(gpu.reservedPercent),
    gpu.utilizationPercent === null ? "-" : formatPercent(gpu.utilizationPercent),
  ];
  const shown = gpu.isMig ? ["MIG", ...figures.map(() => "-")] : [`${gpu.sliceCount}`, ...figures];
  return [String(gpu.index), gpu.name, ...shown, gpu.uuid];
}

function describe(gpus: readonly GpuOverview[]): string {
  const swapRows = gpus.flatMap(({ index, swap }) => {
    if (!swap) return [];
    const sizes = [swap.limitBytes, swap.residentBytes, swap.swappedBytes, swap.unmovableBytes];
    return [[String(index), String(swap.sliceCount), ...sizes.map(formatBytes)]];
  });
  const table = formatTable([HEADINGS, ...gpus.map(rowOf)]);
  return swapRows.length > 0 ? `${table}\n\n${formatTable([SWAP_HEADINGS, ...swapRows])}` : table;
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
    const report = readDriver(config.nvmlLibrary);
    checkAnyGpuWorks(report);
    const listing = readListing(config.stateDir, { searchForLost: true });
    warnOfRecords(config.stateDir, listing);
    const slices = listing.live;
    const { gpus, failures } = overviewOf(config, report, slices);
    for (const failure of failures) console.error(`gpuslice: ${failure}`);
    if (!argv.pick) {
      console.log(argv.json ? toJson(gpus) : describe(gpus));
      return;
    }

    const candidates = candidatesOf(config, report, slices);
    const policy = { ...config, quotas: undefined }; // it is not known who will use the GPU
    const { gpus: [picked] = [] } =
      decide(
        {
          kind: "command",
          request: { ...request, select: { count: 1 }, wait: { seconds: 0 } },
          gpus: { names: ["all"] },
        },
        { policy, inventory: report.inventory, slices, candidates, hostRamBytes },
      ) ?? {};
    const uuid = picked?.uuid;
    console.log(argv.json ? toJson(gpus.find((gpu) => gpu.uuid === uuid)) : uuid);
  },
};
export default command;
