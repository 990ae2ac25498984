/** The commands that users are meant to see, found from the source and not from --help. */
import { readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { filesIn, ROOT } from "../../packaging/build-modules.js";

const DIRECTORY = "hook/cli/commands";

export const PUBLIC_COMMANDS = filesIn(DIRECTORY)
  .filter((file) => !readFileSync(join(ROOT, DIRECTORY, file), "utf8").includes("describe: false"))
  .map((file) => basename(file, ".ts"));
