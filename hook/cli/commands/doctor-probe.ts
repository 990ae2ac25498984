// `gpuslice doctor-probe`: the hidden command with which the doctor runs its GPU test program.
import { writeSync } from "node:fs";
import { runProbe, type ProbeTask } from "../../doctor/probe.js";
import type { Command } from "../command.js";

const command: Command<{ task: string }> = {
  command: "doctor-probe <task>",
  describe: false, // only `doctor` runs it
  builder: (yargs) => yargs.positional("task", { type: "string", demandOption: true }),
  handler: ({ task }) =>
    runProbe(JSON.parse(task) as ProbeTask, (found) => writeSync(1, `${JSON.stringify(found)}\n`)),
};
export default command;
