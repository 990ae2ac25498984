// Makes the wrapper the default runtime of Docker or containerd, and restores the previous default.
// Both engines have named runtimes, and one key that names the default.
import { dirname } from "node:path";
import { SliceError } from "../base/errors.js";
import { quote } from "../base/text.js";
import type { ConfigFile, KeyPath } from "./config-file.js";
import type { InstallOptions, Host, Plan } from "./installer.js";
import { addToToolkit } from "./nvidia-toolkit.js";
import {
  installWrapper,
  readWrapperConfig,
  RUNTIME_NAME,
  sandboxOf,
  type WrapperConfig,
  wrapperPath,
} from "./wrapper.js";

const BUILT_IN = "runc";

export type Runtimes = Readonly<{
  engine: string;
  file: ConfigFile;
  defaultKey: KeyPath;
  /** The daemon's command line makes the wrapper the default, so the file must not. */
  isDefaultByFlag?: boolean;
  /** The program behind a name; undefined if it has a shim of its own, as Kata and gVisor do. */
  programOf: (name: string) => string | undefined;
}>;

/**
 * Sets the default in `file`. Returns the plan for everything but that file, and the name of the
 * runtime whose options the wrapper should get too.
 */
export function wrapDefault(
  host: Host,
  runtimes: Runtimes,
  options: InstallOptions,
): Readonly<{ plan: Plan; baseRuntime: string }> {
  const { engine, file, defaultKey, programOf } = runtimes;
  const makeDefault = options.default !== false;
  const before = wrapperConfigInUse(host, runtimes);
  const previous = previousDefault(host, runtimes);
  const name = previous ?? BUILT_IN;
  const named = programOf(name);
  const program = !makeDefault && sandboxOf(named ?? "") ? undefined : named;
  if (program === undefined && makeDefault) {
    throw new SliceError(
      "BAD_CONFIG",
      `${file.path}: the default runtime ${quote(name)} is not defined or not runc-compatible, so it cannot be wrapped`,
      `use --no-default, and choose the runtime "${RUNTIME_NAME}" for GPU containers`,
    );
  }

  const kept = before?.previous === previous ? before?.runtime : undefined;
  const runtime = options.runtime ?? kept ?? program ?? BUILT_IN;
  if (makeDefault && !runtimes.isDefaultByFlag) file.set(defaultKey, RUNTIME_NAME);
  else restoreDefault(host, runtimes);

  const chain = makeDefault ? addToToolkit(host) : [];
  return {
    plan: [...installWrapper(host, engine, { runtime, previous }), ...chain],
    baseRuntime: program === undefined ? BUILT_IN : name,
  };
}

export function restoreDefault(host: Host, runtimes: Runtimes): void {
  const { file, defaultKey, programOf } = runtimes;
  if (file.string(defaultKey) !== RUNTIME_NAME) return;
  // An engine does not start if its default runtime has been removed from its config since.
  const previous = previousDefault(host, runtimes);
  file.set(defaultKey, previous && programOf(previous) ? previous : undefined);
}

function previousDefault(host: Host, runtimes: Runtimes): string | undefined {
  const current = runtimes.file.string(runtimes.defaultKey);
  return current === RUNTIME_NAME ? wrapperConfigInUse(host, runtimes)?.previous : current;
}

/** The engine's config may name a wrapper that was installed under a different `--prefix`. */
function wrapperConfigInUse(
  host: Host,
  { engine, programOf }: Runtimes,
): WrapperConfig | undefined {
  const program = programOf(RUNTIME_NAME) ?? "";
  const earlier = { ...host, prefix: dirname(dirname(program)) };
  return readWrapperConfig(wrapperPath(earlier, engine) === program ? earlier : host, engine);
}
