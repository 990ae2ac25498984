// Finds and reads the host's configuration file. policy/config.ts says what its content means.
import { lstatSync } from "node:fs";
import validate from "schema:config";
import { messageOf, SliceError } from "../base/errors.js";
import { MIB } from "../base/units.js";
import { readBounded } from "../linux/files.js";
import { type Config, DEFAULT_CONFIG, parseConfig } from "../policy/config.js";
import { parseConfigFile } from "../policy/config-syntax.js";

export const DEFAULT_CONFIG_PATH = "/etc/gpuslice/config.json";

/** A file that is named must exist. The default one need not. */
export function loadConfig(path: string | undefined): Config {
  if (path === undefined && isAbsent(DEFAULT_CONFIG_PATH)) return DEFAULT_CONFIG;
  const file = path ?? DEFAULT_CONFIG_PATH;
  return parseConfig(file, readConfigFile(file));
}

/** The file's JSON value, as its author spelled it. It has passed the same checks. */
export function loadConfigDocument(path: string | undefined): unknown {
  if (path === undefined && isAbsent(DEFAULT_CONFIG_PATH)) return {};
  const file = path ?? DEFAULT_CONFIG_PATH;
  const bytes = readConfigFile(file);
  parseConfig(file, bytes);
  return parseConfigFile(file, bytes, validate).value;
}

/** A dangling link or an unreadable directory is an error: ignoring it would drop the host's policy. */
function isAbsent(path: string): boolean {
  try {
    return lstatSync(path, { throwIfNoEntry: false }) === undefined;
  } catch {
    return false;
  }
}

function readConfigFile(path: string): Buffer {
  try {
    return readBounded(path, MIB);
  } catch (cause) {
    const problem = `cannot read the configuration in ${path}: ${messageOf(cause)}`;
    throw new SliceError("BAD_CONFIG", problem, "check the path and its permissions", { cause });
  }
}
