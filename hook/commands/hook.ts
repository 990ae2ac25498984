import type { Command } from "../cli.js";
import { runHook, type Stage, STAGES } from "../engines/hook.js";

const command: Command<{ stage: Stage }> = {
  command: "hook <stage>",
  describe: "Run as an OCI hook, with the container's state on standard input",
  builder: (yargs) =>
    yargs.positional("stage", {
      choices: STAGES,
      demandOption: true,
      describe: "prestart also serves as a createRuntime hook",
    }),
  handler: ({ stage, config }) => runHook(stage, config),
};
export default command;
