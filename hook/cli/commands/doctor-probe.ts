import { writeSync } from "node:fs";
import type { Command } from "../command.js";
import { runProbe, type Task } from "../../doctor/probe.js";

const command: Command<{ task: string }> = {
  command: "doctor-probe <task>",
  describe: false, // only `doctor` runs it
  builder: (yargs) => yargs.positional("task", { type: "string", demandOption: true }),
  handler: ({ task }) =>
    runProbe(JSON.parse(task) as Task, (found) => writeSync(1, `${JSON.stringify(found)}\n`)),
};
export default command;
