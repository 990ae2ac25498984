// Sets up yargs with the global options and every subcommand in commands/, and runs one.
import commands from "virtual:commands";
import yargs from "yargs";
import { version } from "../../package.json";
import { hasErrno, SliceError } from "../base/errors.js";
import { isWorkingDirectoryDeleted } from "../linux/working-directory.js";
import { completeValue } from "./completion.js";

const PATH_OPTIONS = ["config", "file", "prefix"];

export async function runCli(args: readonly string[]): Promise<void> {
  // A reader that closes the pipe early, such as `head`, is not an error.
  process.stdout.on("error", (error) => process.exit(hasErrno(error, "EPIPE") ? 0 : 1));
  const values = completeValue(args);
  if (values) {
    for (const value of values) console.log(value);
    return;
  }
  await yargs(args)
    .scriptName("gpuslice")
    .usage("Give a container or a job a slice of an NVIDIA GPU.\n\nUsage: $0 <command> [options]")
    .parserConfiguration({
      "dot-notation": false,
      "greedy-arrays": false,
      "parse-numbers": false,
      "parse-positional-numbers": false,
      "populate--": true,
    })
    .detectLocale(false)
    .option("config", {
      type: "string",
      requiresArg: true,
      describe: "The configuration file",
      defaultDescription: "/etc/gpuslice/config.json",
    })
    .command(commands)
    .completion("completion", "Print a completion script for bash or zsh")
    .demandCommand(1, "no command was given")
    .recommendCommands()
    .strict()
    .check((argv, declared) => checkStringOptions(argv, [declared.string ?? []].flat()))
    .version(version)
    .alias("help", "h")
    .wrap(Math.min(100, process.stdout.columns || 100))
    .exitProcess(false)
    .fail((message: string | null, error: Error | undefined) => {
      if (error !== undefined && error.name !== "YError") throw error;
      const problem = (message ?? "bad arguments").replace(
        /^Did you mean (.*)\?$/,
        "no such command (try $1)",
      );
      throw new SliceError("BAD_USAGE", problem, "see `gpuslice --help`");
    })
    .parseAsync();
}

/** yargs lets any option be negated, repeated or empty. An empty path is often an unset variable. */
function checkStringOptions(
  argv: Readonly<Record<string, unknown>>,
  names: readonly string[],
): true {
  for (const name of names) {
    const value = argv[name];
    if ([value].flat().includes(false)) {
      throw new SliceError("BAD_USAGE", `there is no --no-${name}`, `leave --${name} out instead`);
    }
    if (PATH_OPTIONS.includes(name) && (value === "" || Array.isArray(value))) {
      const problem = `--${name} is ${value === "" ? "empty" : "given more than once"}`;
      throw new SliceError("BAD_USAGE", problem, "give it one path");
    }
    const isRelative = typeof value === "string" && !value.startsWith("/");
    if (PATH_OPTIONS.includes(name) && isRelative && isWorkingDirectoryDeleted()) {
      const problem = `--${name} is relative to the working directory, which has been deleted`;
      throw new SliceError("BAD_USAGE", problem, "give an absolute path, or change directory");
    }
  }
  return true;
}
