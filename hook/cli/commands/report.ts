// `gpuslice report`: what was reserved and used over a period, by user, GPU or slice.
import { once } from "node:events";
import { SliceError } from "../../base/errors.js";
import { escapeControls } from "../../base/text.js";
import { parsePeriod } from "../../policy/history/period.js";
import {
  type Figures,
  reportByGpu,
  reportBySlice,
  reportByUser,
} from "../../policy/history/report.js";
import { HistoryReader } from "../../slices/history/read.js";
import { loadConfig } from "../../store/config-file.js";
import { type Command, JSON_OPTION, STRING_OPTION } from "../command.js";
import { BY_GPU, BY_SLICE, BY_USER, type Layout } from "../report-columns.js";
import { asCsv, asJson, asTable } from "../report-output.js";

const GROUPINGS = ["user", "gpu", "slice"] as const;

type Options = Record<"since" | "until", string | undefined> &
  Record<"json" | "csv" | "swap", boolean> & { by: (typeof GROUPINGS)[number] };

function checkOptions(argv: Options): void {
  const repeated = (["since", "until", "by"] as const).find((name) => Array.isArray(argv[name]));
  if (repeated)
    throw new SliceError("BAD_USAGE", `--${repeated} is given more than once`, "give one");
  if (argv.json && argv.csv)
    throw new SliceError("BAD_USAGE", "--json and --csv are both given", "give one");
}

const command: Command<Options> = {
  command: "report",
  describe: "Add up what was reserved and used, by user, GPU or slice",
  builder: (yargs) =>
    yargs
      .option("since", {
        ...STRING_OPTION,
        describe: "A time back from now (30d, 12h, 2w), or a date (2025-03-01)",
        defaultDescription: "the start of the history",
      })
      .option("until", {
        ...STRING_OPTION,
        describe: "The same, for the end",
        defaultDescription: "now",
      })
      .option("by", {
        choices: GROUPINGS,
        default: GROUPINGS[0],
        requiresArg: true,
        describe: "What a row is",
      })
      .option("json", JSON_OPTION)
      .option("csv", { type: "boolean", default: false, describe: "Print CSV" })
      .option("swap", {
        type: "boolean",
        default: false,
        describe: "Give the columns about swap even if no slice swaps",
      })
      .example("$0 report --since 30d", "")
      .example("$0 report --since 2025-03-01 --until 2025-04-01 --csv", "March, for a spreadsheet"),
  handler: async (argv) => {
    checkOptions(argv);
    const { by } = argv;
    const period = parsePeriod(argv, Date.now());
    const history = new HistoryReader(loadConfig(argv.config), period.sinceMs);
    const format = argv.json ? asJson : argv.csv ? asCsv : asTable;
    const warn = (warning: string): void => console.error(`gpuslice: ${escapeControls(warning)}`);
    const report = { by, period, forcesSwap: argv.swap, warn, warnings: () => history.warnings() };
    const print = async <Row extends Figures>(
      layout: Layout<Row>,
      rows: Iterable<Row>,
    ): Promise<void> => {
      for (const text of format({ ...report, layout, rows })) {
        if (!process.stdout.write(text)) await once(process.stdout, "drain");
      }
    };
    if (by === "user") await print(BY_USER, reportByUser(history, period));
    else if (by === "gpu") await print(BY_GPU, reportByGpu(history, period));
    else await print(BY_SLICE, reportBySlice(history, period));
    for (const warning of history.warnings()) warn(warning);
  },
};
export default command;
