// `gpuslice agent-worker`: the hidden command in which the agent carries out one user's request.
import { json } from "node:stream/consumers";
import { carryOut, type Task } from "../../agent/socket/worker.js";
import type { Command } from "../command.js";

const command: Command = {
  command: "agent-worker",
  describe: false,
  builder: (yargs) => yargs,
  handler: async () => console.log(JSON.stringify(carryOut((await json(process.stdin)) as Task))),
};
export default command;
