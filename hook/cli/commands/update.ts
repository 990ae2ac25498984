// `gpuslice update`: changes a running slice's limits, and reports what changed.
import { SliceError } from "../../base/errors.js";
import { escapeControls, toJson } from "../../base/text.js";
import { formatPercent, sameUnitFor } from "../../base/units.js";
import { forgetKept, updateAndKeep } from "../../integrations/oci/keep.js";
import { NO_LIMIT } from "../../policy/kept.js";
import {
  isEmpty,
  requestFromOptions,
  type Setting,
  SETTINGS,
  withSliceSettings,
} from "../../policy/request/request.js";
import type { Grant } from "../../policy/types.js";
import { findSlice } from "../../slices/find.js";
import { readStatus } from "../../slices/status.js";
import { updateSlice } from "../../slices/update.js";
import { loadConfig } from "../../store/config-file.js";
import { listSlices } from "../../store/listing.js";
import { readUsage } from "../../store/usage-file.js";
import { type Command, SLICE_ARGUMENT, STRING_OPTION } from "../command.js";
import { warnOfSmallLimit } from "../warnings.js";

/** libcuda reads the GPU's total memory only once in each process (driver 580). */
const STALE_TOTAL =
  "gpuslice: running CUDA programs get the new limit now, but show the old total until they restart";

function describeChange(before: Grant, after: Grant): string {
  const size = sameUnitFor([before.memoryBytes ?? 0, after.memoryBytes ?? 0]);
  const show = ({
    memoryBytes,
    computePercent,
    weight,
    priority,
  }: Grant): Record<Setting | "priority", string> => ({
    memory: memoryBytes === null ? "unlimited" : size(memoryBytes),
    compute: computePercent === null ? "uncapped" : formatPercent(computePercent),
    weight: String(weight),
    priority: priority ?? "normal",
  });
  const [from, to] = [show(before), show(after)];
  const changes = ([...SETTINGS, "priority"] as const)
    .filter((key) => from[key] !== to[key])
    .map((key) => `${key} ${from[key]} -> ${to[key]}`);
  return changes.join(", ") || "no change";
}

type Options = { slice: string; json: boolean; keep: boolean; forget: boolean } & Record<
  Setting | "priority",
  string | string[] | undefined
>;

const command: Command<Options> = {
  command: "update <slice>",
  describe: "Change the limits of a running slice",
  builder: (yargs) =>
    yargs
      .positional("slice", SLICE_ARGUMENT)
      .option("memory", { ...STRING_OPTION, describe: `8g or 50%; ${NO_LIMIT} lifts the limit` })
      .option("compute", { ...STRING_OPTION, describe: `A cap in percent; ${NO_LIMIT} lifts it` })
      .option("weight", { ...STRING_OPTION, describe: "Share under contention, from 1 to 10000" })
      .option("priority", { ...STRING_OPTION, describe: "high, normal or low" })
      .option("keep", {
        type: "boolean",
        default: false,
        describe: "Apply it again each time that the container starts",
      })
      .option("forget", {
        type: "boolean",
        default: false,
        describe: "Undo --keep, from the container's next start",
      })
      .option("json", { type: "boolean", default: false, describe: "Print the slice as JSON" })
      .example("$0 update trainer --memory 20g", "")
      .example("$0 update trainer --memory 0=20g,1=8g", "One value for each of its GPUs"),
  handler: (argv) => {
    const lifted = (["memory", "compute"] as const).filter((key) => argv[key] === NO_LIMIT);
    const limits = requestFromOptions({
      ...argv,
      ...Object.fromEntries(lifted.map((key) => [key, undefined])),
    });
    const priorities = [argv.priority ?? []].flat().reverse(); // the last one counts
    const request = withSliceSettings(
      limits,
      priorities.map((text) => ({ source: "--priority", setting: "priority", text })),
    );
    if (argv.keep && argv.forget)
      throw new SliceError("BAD_USAGE", "--keep and --forget are both given", "give one");
    const isResize = argv.keep || !isEmpty(request) || lifted.length > 0;
    if (!isResize && !argv.forget) {
      throw new SliceError(
        "BAD_USAGE",
        "nothing to change",
        "give --memory, --compute, --weight or --priority",
      );
    }
    const config = loadConfig(argv.config);
    const before = findSlice(listSlices(config.stateDir), argv.slice);
    if (argv.forget) {
      const outcome = forgetKept(before)
        ? "its next start follows its own request again"
        : "no limits were kept";
      console.error(`gpuslice: ${escapeControls(before.name)}: ${outcome}`);
    }
    const resize = argv.keep ? updateAndKeep : updateSlice;
    const after = isResize ? resize(config, before, request, lifted) : before;

    if (argv.json) console.log(toJson(readStatus(config.stateDir, [after])[0]));
    const usage = readUsage(config.stateDir, after);
    after.gpus.forEach((grant, position) => {
      const where = `${escapeControls(after.name)} on GPU ${grant.index}`;
      const change = describeChange(before.gpus[position] ?? grant, grant);
      if (!argv.json && isResize) console.log(`${where}: ${change}${argv.keep ? " (kept)" : ""}`);
      const usedBytes = usage?.gpus[position]?.usedBytes ?? 0;
      if (grant.memoryBytes === null || usedBytes <= grant.memoryBytes) return;
      const size = sameUnitFor([usedBytes, grant.memoryBytes]);
      console.error(
        `gpuslice: ${where} holds ${size(usedBytes)}, more than its limit; it keeps that, ` +
          `and new allocations fail until it is under ${size(grant.memoryBytes)}`,
      );
    });
    const isTotalStale = after.gpus.some(
      ({ memoryBytes }, position) =>
        memoryBytes !== before.gpus[position]?.memoryBytes &&
        usage?.processes.some(({ gpus }) => gpus[position]?.isCompute),
    );
    for (const warning of warnOfSmallLimit(after.gpus.map(({ memoryBytes }) => memoryBytes))) {
      console.error(`gpuslice: ${warning}`);
    }
    if (isTotalStale) console.error(STALE_TOTAL);
  },
};
export default command;
