// `gpuslice doctor-swap-probe`: the hidden command with which the doctor runs its test of swap.
import { writeSync } from "node:fs";
import { runSwapProbe } from "../../doctor/swap-probe.js";
import type { Command } from "../command.js";

const command: Command<{ uuid: string }> = {
  command: "doctor-swap-probe <uuid>",
  describe: false, // only `doctor` runs it
  builder: (yargs) => yargs.positional("uuid", { type: "string", demandOption: true }),
  handler: ({ uuid }) => runSwapProbe(uuid, (found) => writeSync(1, `${JSON.stringify(found)}\n`)),
};
export default command;
