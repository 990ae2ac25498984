import commands from "virtual:commands";
import yargs, { type CommandModule } from "yargs";
import { version } from "../package.json";
import { hasErrno, SliceError } from "./errors.js";

export type GlobalOptions = { config: string | undefined };

/** What each file in commands/ exports as its default. */
export type Command<Options = object> = CommandModule<GlobalOptions, GlobalOptions & Options>;

export async function runCli(args: readonly string[]): Promise<void> {
  // A reader that has seen enough, such as `head`, is no failure.
  process.stdout.on("error", (error) => process.exit(hasErrno(error, "EPIPE") ? 0 : 1));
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
      describe: "Host settings",
      defaultDescription: "/etc/gpuslice/config.json",
    })
    .command(commands)
    .completion("completion", "Print a completion script for bash or zsh")
    .demandCommand(1, "no command was given")
    .recommendCommands()
    .strict()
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
