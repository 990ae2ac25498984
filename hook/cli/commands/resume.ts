// `gpuslice resume`: lets a suspended slice run, and moves its memory back to the GPU.
import { type Command, SLICE_ARGUMENT } from "../command.js";
import { runAction } from "../suspend-action.js";

const command: Command<{ slice: string }> = {
  command: "resume <slice>",
  describe: "Move a suspended slice back to the GPU, and let it run",
  builder: (yargs) => yargs.positional("slice", SLICE_ARGUMENT),
  handler: (argv) => runAction("resume", argv),
};
export default command;
