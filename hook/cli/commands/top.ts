// `gpuslice top`: shows the GPUs and their slices, refreshing on a terminal and once otherwise.
import { SliceError } from "../../base/errors.js";
import { quote, toJson } from "../../base/text.js";
import { checkAnyGpuWorks } from "../../gpu/report.js";
import { DriverSession } from "../../gpu/session.js";
import { overviewOf } from "../../slices/overview.js";
import { readLiveStatus } from "../../slices/status.js";
import { loadConfig } from "../../store/config-file.js";
import { listSlices } from "../../store/listing.js";
import { isTerminal } from "../colour.js";
import { type Command, STRING_OPTION } from "../command.js";
import { showLive } from "../pager.js";
import { columnsToFit, drawScreen, type Snapshot } from "../top-screen.js";

function parseInterval(text: string): number {
  const seconds = Number(text);
  if (seconds >= 0.1 && seconds <= 3600) return seconds * 1000;
  const problem = `--interval ${quote(text)} is not a usable time`;
  throw new SliceError("BAD_USAGE", problem, "give seconds, from 0.1 to 3600");
}

const command: Command<{ interval: string; once: boolean; json: boolean }> = {
  command: "top",
  describe: "Watch the GPUs and their slices",
  builder: (yargs) =>
    yargs
      .parserConfiguration({ "duplicate-arguments-array": false })
      .option("interval", { ...STRING_OPTION, default: "1", describe: "Seconds" })
      .option("once", { type: "boolean", default: false, describe: "Print it once, as to a pipe" })
      .option("json", { type: "boolean", default: false, describe: "Print it once, as JSON" }),
  handler: async (argv) => {
    const everyMs = parseInterval(argv.interval);
    const config = loadConfig(argv.config);
    const driver = new DriverSession(config.nvmlLibrary);
    const isLive = isTerminal() && !argv.once && !argv.json;
    const read = async (): Promise<Snapshot> => {
      const report = await driver.read();
      if (!isLive) checkAnyGpuWorks(report); // the live screen shows the failures, and waits
      const slices = listSlices(config.stateDir);
      return {
        ...overviewOf(config, report, slices),
        slices: readLiveStatus(config.stateDir, slices),
      };
    };
    const { LC_ALL, LC_CTYPE, LANG = "" } = process.env;
    const isUnicode = /utf-?8/i.test(LC_ALL || LC_CTYPE || LANG);
    const draw = (snapshot: Snapshot, columns: number): string[] =>
      drawScreen(snapshot, { columns, isUnicode });

    try {
      if (isLive) {
        await showLive({ read, draw, everyMs });
        return;
      }
      const snapshot = await read();
      const columns = process.stdout.columns || columnsToFit(snapshot);
      console.log(argv.json ? toJson(snapshot) : draw(snapshot, columns).join("\n"));
    } finally {
      driver.close();
    }
  },
};
export default command;
