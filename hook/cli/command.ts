// What the subcommands have in common: their type, and the options that several of them declare.
import type { CommandModule } from "yargs";
import { DEFAULT_PREFIX } from "../install/host.js";

export type GlobalOptions = { config: string | undefined };

/** What each file in commands/ exports as its default. */
export type Command<Options = object> = CommandModule<GlobalOptions, GlobalOptions & Options>;

export const STRING_OPTION = { type: "string", requiresArg: true } as const;

export const PREFIX_OPTION = {
  ...STRING_OPTION,
  default: DEFAULT_PREFIX,
  describe: "Where the programs that the engine calls are kept",
} as const;

export const JSON_OPTION = { type: "boolean", default: false, describe: "Print JSON" } as const;

export const SLICE_ARGUMENT = {
  type: "string",
  demandOption: true,
  describe: "A container's name, the start of its id, or a job's id",
} as const;
