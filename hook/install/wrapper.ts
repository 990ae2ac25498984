// Each engine gets its own copy of the runtime wrapper, since the .conf file beside it
// (native/wrapper/settings.h) is the only way to tell it which runtime to run.
import { basename, join } from "node:path";
import type { Options } from "yargs";
import { SliceError } from "../base/errors.js";
import { quote } from "../base/text.js";
import { type FileChange, type Host, pathOption, UnsupportedSetup } from "./installer.js";

/** What engines call the runtime, in their configs and on their command lines. */
export const RUNTIME_NAME = "gpuslice";
export const WRAPPER_NAME = "gpuslice-runtime";
const UNINSTALLED = "none";

export const WRAPPER_OPTIONS: Readonly<Record<string, Options>> = {
  default: {
    type: "boolean",
    default: true,
    describe: `Make it the default runtime; --no-default only registers it as "${RUNTIME_NAME}"`,
  },
  runtime: pathOption("The OCI runtime to wrap", "the engine's default"),
};

/** The keys of the wrapper's .conf file. */
export type WrapperConfig = Readonly<{
  runtime?: string;
  hook?: string;
  config?: string;
  /** The engine's name for its default runtime before gpuslice, if its config gave one. */
  previous?: string;
}>;

export function wrapperPath(host: Host, engine: string): string {
  return join(host.prefix, engine, WRAPPER_NAME);
}

export function isWrapper(program: string): boolean {
  return basename(program) === WRAPPER_NAME;
}

/** The platform's name, if the runtime gives containers a kernel of their own. */
export function sandboxOf(program: string): string | undefined {
  if (basename(program).startsWith("runsc")) return "gVisor";
  return basename(program).startsWith("kata") ? "Kata Containers" : undefined;
}

/** Undefined if the engine's wrapper was never installed, or has been uninstalled. */
export function readWrapperConfig(host: Host, engine: string): WrapperConfig | undefined {
  const text = host.readText(`${wrapperPath(host, engine)}.conf`);
  if (text === undefined) return undefined;
  const value = (key: string): string | undefined =>
    new RegExp(`^${key}=(.+)`, "m").exec(text)?.[1];
  if (value("hook") === UNINSTALLED) return undefined;
  return { runtime: value("runtime"), hook: value("hook"), previous: value("previous") };
}

export function installWrapper(host: Host, engine: string, wrapper: WrapperConfig): FileChange[] {
  const { runtime, previous } = wrapper;
  if (runtime !== undefined && (isWrapper(runtime) || !host.hasProgram(runtime))) {
    throw new SliceError(
      "NOT_FOUND",
      `found no OCI runtime ${quote(runtime)} for ${engine}`,
      "install it, or give the absolute path of runc or crun with --runtime",
    );
  }
  const sandbox = sandboxOf(runtime ?? "");
  if (sandbox !== undefined) {
    throw new UnsupportedSetup(
      `${runtime} is ${sandbox}, whose containers gpuslice cannot limit`,
      `use --no-default with runc or crun, and choose the runtime "${RUNTIME_NAME}" for GPU containers`,
    );
  }
  const executable = host.executable();
  const program = host.asset(`native/${WRAPPER_NAME}`);
  return [
    ...executable.changes,
    configFile(host, engine, { runtime, hook: executable.path, config: host.config, previous }),
    { path: wrapperPath(host, engine), content: program },
  ];
}

/** The wrapper stays: the engine calls it to stop each container that was started through it. */
export function disableWrapper(host: Host, engine: string): FileChange[] {
  const old = readWrapperConfig(host, engine);
  return old ? [configFile(host, engine, { runtime: old.runtime, hook: UNINSTALLED })] : [];
}

function configFile(host: Host, engine: string, values: WrapperConfig): FileChange {
  const lines = Object.entries<string | undefined>(values).flatMap(([key, value]) =>
    value === undefined ? [] : [`${key}=${value}`],
  );
  const broken = lines.find((line) => /[\r\n]/.test(line));
  if (broken !== undefined) {
    throw new SliceError(
      "BAD_USAGE",
      `${quote(broken)} has a line break`,
      "use a name without one",
    );
  }
  const content = [`# Written by \`gpuslice install\` and \`uninstall\`.`, ...lines, ""].join("\n");
  return { path: `${wrapperPath(host, engine)}.conf`, content };
}
