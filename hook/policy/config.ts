// The host's configuration (oci-config/config.schema.json): parsed, checked, with its defaults.
import validate from "schema:config";
import { SliceError } from "../base/errors.js";
import type { Policy } from "./types.js";
import { parseSetting, type Setting, type Settings, SETTINGS } from "./request/request.js";
import { type Memory, parseMemory } from "./request/values.js";
import { type KeyPath, parseConfigFile, type ParsedConfigFile } from "./config-syntax.js";

export type Config = Policy &
  Readonly<{
    stateDir: string;
    logFile: string;
    nvmlLibrary?: string;
    guard: "kill" | "warn" | "off";
    slurm?: Readonly<{ compute?: "weight" | "cap" }>;
  }>;

export const DEFAULT_CONFIG: Config = {
  stateDir: "/run/gpuslice",
  logFile: "/var/log/gpuslice.log",
  default: {},
  maximum: {},
  reservedMemory: { bytes: 0 },
  overcommit: { memory: 1, compute: 1 },
  readEnvironment: true,
  chargeManagedMemory: true,
  guard: "kill",
};

type RawValue = string | number;
type RawConfig = Partial<Omit<Config, "default" | "maximum" | "reservedMemory" | "overcommit">> & {
  default?: Partial<Record<Setting, RawValue>>;
  maximum?: Partial<Record<Setting, RawValue>>;
  reservedMemory?: RawValue;
  overcommit?: Partial<Config["overcommit"]>;
};

export function parseConfig(path: string, bytes: Buffer): Config {
  const file = parseConfigFile(path, bytes, validate);
  const raw = file.value as RawConfig;
  const settings = (section: "default" | "maximum"): Settings =>
    SETTINGS.reduce<Settings>((found, setting) => {
      const value = raw[section]?.[setting];
      if (value === undefined) return found;
      const parse = (source: string): Settings => parseSetting(setting, source, String(value));
      return { ...found, ...atLineOf(file, [section, setting], parse) };
    }, {});

  const config: Config = {
    ...DEFAULT_CONFIG,
    ...raw,
    default: settings("default"),
    maximum: settings("maximum"),
    reservedMemory: atLineOf(file, ["reservedMemory"], (source) =>
      parseReserve(source, String(raw.reservedMemory ?? 0)),
    ),
    overcommit: { ...DEFAULT_CONFIG.overcommit, ...raw.overcommit },
  };
  for (const key of SETTINGS) {
    atLineOf(file, ["default", key], () =>
      checkMaximums(config.default, { [key]: config.maximum[key] }),
    );
  }
  return config;
}

function parseReserve(source: string, text: string): Memory {
  return /^0+\s*[a-z%]*$/i.test(text) ? { bytes: 0 } : parseMemory(source, text);
}

function atLineOf<T>(file: ParsedConfigFile, key: KeyPath, parse: (source: string) => T): T {
  try {
    return parse(key.join("."));
  } catch (error) {
    throw error instanceof SliceError ? file.errorAt(key, error.problem, error.remedy) : error;
  }
}

/** What can be said without a GPU. */
export function checkMaximums(settings: Settings, maximum: Settings): void {
  const over = SETTINGS.find((key) => exceeds(settings[key], maximum[key]));
  if (!over) return;
  const problem = `${settings[`${over}Source`]} is above maximum.${over}`;
  throw new SliceError("OVER_CAPACITY", problem, "lower the one or raise the other");
}

/** A size and a percentage cannot be compared without a GPU; admission does that. */
function exceeds(value: Settings[Setting], limit: Settings[Setting]): boolean {
  if (value === undefined || limit === undefined) return false;
  if (typeof value === "number" || typeof limit === "number") return value > limit;
  if ("bytes" in value) return "bytes" in limit && value.bytes > limit.bytes;
  return "percent" in limit && value.percent > limit.percent;
}
