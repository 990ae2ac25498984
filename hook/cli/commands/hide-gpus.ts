// `gpuslice hide-gpus`: the hidden command that the hook leaves beside a waiting rootless container.
import { hideOnceActive, type HidingTask } from "../../slices/rootless-hiding.js";
import type { Command } from "../command.js";

const command: Command<{ task: string }> = {
  command: "hide-gpus <task>",
  describe: false,
  builder: (yargs) => yargs.positional("task", { type: "string", demandOption: true }),
  handler: ({ task }) => hideOnceActive(JSON.parse(task) as HidingTask),
};
export default command;
