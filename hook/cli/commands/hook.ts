// `gpuslice hook`: the OCI hook as a subcommand. An engine's usual call does not come here:
// hook/main.ts sends it straight to the smaller hook program.
import { type HookCall, STAGES } from "../../integrations/oci/hook-call.js";
import { runHook } from "../../integrations/oci/hook.js";
import type { Command } from "../command.js";

const command: Command<HookCall> = {
  command: "hook <stage>",
  describe: "Run as an OCI hook, with the container's state on standard input",
  builder: (yargs) =>
    yargs.positional("stage", {
      choices: STAGES,
      demandOption: true,
      describe: "prestart also serves as a createRuntime hook",
    }),
  handler: runHook,
};
export default command;
