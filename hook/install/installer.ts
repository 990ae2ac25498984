// The types that all installers share. An installer reads the host and returns a plan; only
// apply.ts changes anything.
import type { Options } from "yargs";
import { SliceError } from "../base/errors.js";

export type FileChange = Readonly<{
  path: string;
  /** A string is a text file, and a Buffer is a program. Undefined removes the file. */
  content: string | Buffer | undefined;
  /** Set for another program's file, so that its old content is kept beside it. */
  backup?: boolean;
}>;

/**
 * Changes to files, and notes that tell the administrator what to do next. Changes are made in
 * order, so a program comes before the config that names it.
 */
export type Plan = readonly (FileChange | string)[];

/** An engine's daemon: one that runs, or one as it would be started. */
export type Daemon = Readonly<{
  pid?: number;
  program: string;
  args: readonly string[];
  /** Its working directory and its PATH. */
  directory: string;
  searchPath?: string;
  /** Where the arguments were found, for messages. */
  source: string;
}>;

/** `complaint` is set if the program failed, or did not end in time. */
export type Answer = Readonly<{ output: string; complaint?: string }>;

export type Host = Readonly<{
  /** Where gpuslice keeps the programs that engines call. */
  prefix: string;
  /** The absolute path given as `--config`, if any. */
  config: string | undefined;
  /** The path by which engines call gpuslice, and the copy to make if it is not there yet. */
  executable: () => Readonly<{ path: string; changes: readonly FileChange[] }>;
  asset: (name: string) => Buffer;
  readText: (path: string, maxBytes?: number) => string | undefined;
  /** Sorted names; none if the directory is missing. */
  list: (directory: string) => string[];
  /** Searches as the wrapper does: an absolute path, or a name in the system's directories. */
  hasProgram: (program: string) => boolean;
  /** The daemons of this name that run on this host. */
  daemons: (program: string) => Daemon[];
  /** Runs a daemon's program with other arguments, which must make it only report and exit. */
  run: (daemon: Daemon, args: readonly string[]) => Answer;
  /** The files are named 0, 1 and so on, in a private directory. */
  withTemporaryFiles: <T>(texts: readonly string[], use: (paths: string[]) => T) => T;
}>;

/** The parsed command line. An installer sees only the options that it declares. */
export type InstallOptions = Readonly<
  { file?: string; default?: boolean; runtime?: string } & Record<string, unknown>
>;

export type Installer = Readonly<{
  name: string;
  describe: string;
  /** Options of both `install` and `uninstall`. */
  options: Readonly<Record<string, Options>>;
  /** Options of `install` alone. */
  installOptions: Readonly<Record<string, Options>>;
  install: (host: Host, options: InstallOptions) => Plan;
  uninstall: (host: Host, options: InstallOptions) => Plan;
}>;

/** The engine works as it is, but `install` cannot cover it. To `doctor` that is only a warning. */
export class UnsupportedSetup extends SliceError {
  constructor(problem: string, remedy: string) {
    super("BAD_CONFIG", problem, remedy);
  }
}

export function changesOf(plan: Plan): FileChange[] {
  return plan.filter((step) => typeof step !== "string");
}

export function pathOption(describe: string, defaultDescription: string): Options {
  return { type: "string", requiresArg: true, describe, defaultDescription };
}
