// `gpuslice save-history`: the hidden command that writes the history directory in the background.
import { PASSED_FD } from "../../linux/background.js";
import type { HistoryConfig } from "../../slices/history/record.js";
import { saveWhileDue } from "../../slices/history/save.js";
import type { Command } from "../command.js";

const command: Command<{ settings: string }> = {
  command: "save-history <settings>",
  describe: false, // only saveInBackground runs it
  builder: (yargs) => yargs.positional("settings", { type: "string", demandOption: true }),
  handler: ({ settings }) => {
    process.chdir("/"); // it may have been started in a container's bundle
    process.on("SIGTERM", () => undefined); // at shutdown, this is the last chance to save
    saveWhileDue(JSON.parse(settings) as HistoryConfig, PASSED_FD);
  },
};
export default command;
