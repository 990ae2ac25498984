import type { Command } from "../cli.js";
import { SliceError } from "../errors.js";

const command: Command = {
  command: "hook <stage>",
  describe: "Run as an OCI hook, with the container's state on standard input",
  handler: () => {
    throw new SliceError("HOST_FAULT", "this build has no hook", "build a later version");
  },
};
export default command;
