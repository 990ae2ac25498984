// `gpuslice config show`: prints the configuration in force, as a file that can be read back.
import { toJson } from "../../base/text.js";
import { withDefaults } from "../../policy/config-defaults.js";
import { loadConfigDocument } from "../../store/config-file.js";
import { type Command, JSON_OPTION } from "../command.js";

const command: Command<{ action: "show" }> = {
  command: "config <action>",
  describe: "`config show` prints the configuration in force, with its defaults",
  builder: (yargs) =>
    yargs
      .positional("action", { choices: ["show"] as const, demandOption: true })
      .option("json", { ...JSON_OPTION, describe: "Print JSON, as it does anyway" }),
  handler: ({ config }) => console.log(toJson(withDefaults(loadConfigDocument(config)))),
};
export default command;
