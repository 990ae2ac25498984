// What the subcommands have in common: their type, and the options that several of them declare.
import type { CommandModule } from "yargs";

export type GlobalOptions = { config: string | undefined };

/** What each file in commands/ exports as its default. */
export type Command<Options = object> = CommandModule<GlobalOptions, GlobalOptions & Options>;

export const JSON_OPTION = { type: "boolean", default: false, describe: "Print JSON" } as const;

export const SLICE_ARGUMENT = {
  type: "string",
  demandOption: true,
  describe: "A container's name, the start of its id, or a job's id",
} as const;
