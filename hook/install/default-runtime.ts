// Docker and containerd both have named runtimes, and a key that names the default.
import { dirname } from "node:path";
import { SliceError } from "../base/errors.js";
import { quote } from "../base/text.js";
import type { ConfigFile, KeyPath } from "./config-file.js";
import type { Choices, Host, Plan } from "./installer.js";
import { chainBelowToolkit } from "./nvidia-toolkit.js";
import {
  installWrapper,
  readWrapping,
  RUNTIME_NAME,
  type Wrapping,
  wrapperPath,
} from "./wrapper.js";

const BUILT_IN = "runc";

export type Runtimes = Readonly<{
  engine: string;
  file: ConfigFile;
  defaultKey: KeyPath;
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
  choices: Choices,
): Plan & Readonly<{ model: string }> {
  const { engine, file, defaultKey, programOf } = runtimes;
  const makeDefault = choices.default !== false;
  const before = wrappingInUse(host, runtimes);
  const previous = previousDefault(host, runtimes);
  const name = previous ?? BUILT_IN;
  const program = programOf(name);
  if (program === undefined && makeDefault) {
    throw new SliceError(
      "BAD_CONFIG",
      `${file.path}: the default runtime ${quote(name)} is not one like runc, so it cannot be wrapped`,
      `use --no-default, and choose the runtime "${RUNTIME_NAME}" for GPU containers`,
    );
  }

  const kept = before?.previous === previous ? before?.runtime : undefined;
  const runtime = choices.runtime ?? kept ?? program ?? BUILT_IN;
  if (makeDefault) file.set(defaultKey, RUNTIME_NAME);
  else restoreDefault(host, runtimes);

  const chain = makeDefault ? chainBelowToolkit(host) : { changes: [], notes: [] };
  return {
    changes: [...installWrapper(host, engine, { runtime, previous }), ...chain.changes],
    notes: chain.notes,
    model: program === undefined ? BUILT_IN : name,
  };
}

export function restoreDefault(host: Host, runtimes: Runtimes): void {
  const { file, defaultKey } = runtimes;
  if (file.string(defaultKey) === RUNTIME_NAME)
    file.set(defaultKey, previousDefault(host, runtimes));
}

function previousDefault(host: Host, runtimes: Runtimes): string | undefined {
  const current = runtimes.file.string(runtimes.defaultKey);
  return current === RUNTIME_NAME ? wrappingInUse(host, runtimes)?.previous : current;
}

/** The wrapper that the config names may lie under an earlier `--prefix`. */
function wrappingInUse(host: Host, { engine, programOf }: Runtimes): Wrapping | undefined {
  const program = programOf(RUNTIME_NAME) ?? "";
  const earlier = { ...host, prefix: dirname(dirname(program)) };
  return readWrapping(wrapperPath(earlier, engine) === program ? earlier : host, engine);
}
