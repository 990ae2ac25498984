// `gpuslice suspend`: stops a swapping slice's GPU work, and moves its GPU memory to host RAM.
import { type Command, SLICE_ARGUMENT } from "../command.js";
import { runAction } from "../suspend-action.js";

const command: Command<{ slice: string }> = {
  command: "suspend <slice>",
  describe: "Stop a swapping slice's GPU work, and free its GPU memory",
  builder: (yargs) => yargs.positional("slice", SLICE_ARGUMENT),
  handler: (argv) => runAction("suspend", argv),
};
export default command;
