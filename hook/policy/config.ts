// The host's configuration (oci-config/config.schema.json): parsed, checked, with its defaults.
import validate from "schema:config";
import { SliceError } from "../base/errors.js";
import { MIB } from "../base/units.js";
import type { Policy, Quota, SwapPolicy } from "./types.js";
import { parseSetting, type Setting, type Settings, SETTINGS } from "./request/request.js";
import { rankOf } from "./priority.js";
import {
  parsePriority,
  parseSliceSetting,
  parseUser,
  type Priority,
  type PrioritySetting,
  type SliceSetting,
  type SliceSettings,
} from "./request/slice-settings.js";
import { badValue, type Memory, parseDuration, parseMemory } from "./request/values.js";
import { type KeyPath, parseConfigFile, type ParsedConfigFile } from "./config-syntax.js";

export type Config = Policy &
  Readonly<{
    stateDir: string;
    logFile: string;
    historyDir: string;
    historyBytes: number;
    nvmlLibrary?: string;
    guard: "kill" | "warn" | "off";
    userVariable?: string;
    userSlices: boolean;
    slurm?: Readonly<{
      compute?: "weight" | "cap";
      qosPriority?: Readonly<Record<string, Priority>>;
    }>;
  }>;

export const DEFAULT_CONFIG: Config = {
  stateDir: "/run/gpuslice",
  logFile: "/var/log/gpuslice.log",
  historyDir: "/var/lib/gpuslice/history",
  historyBytes: 256 * MIB,
  default: {},
  maximum: {},
  reservedMemory: { bytes: 0 },
  overcommit: { memory: 1, compute: 1 },
  placement: "pack",
  swap: { hostMemory: { percent: 50 }, timeoutMs: 30_000 },
  readEnvironment: true,
  chargeManagedMemory: true,
  guard: "kill",
  userSlices: false,
};

/** The limits file has 32 bits for the timeout's milliseconds. */
const MAX_SWAP_TIMEOUT_MS = 86_400_000;

type RawValue = string | number;
type RawConfig = Partial<
  Omit<
    Config,
    "default" | "maximum" | "reservedMemory" | "overcommit" | "quotas" | "historyBytes" | "swap"
  >
> & {
  default?: Partial<Record<Setting | "gpus" | "wait" | "priority" | "swap", RawValue | boolean>>;
  quotas?: Record<string, { memory?: RawValue; slices?: number; priority?: RawValue }>;
  maximum?: Partial<Record<Setting | "priority", RawValue>>;
  reservedMemory?: RawValue;
  historySize?: RawValue;
  swap?: Partial<Record<"hostMemory" | "idleAfter" | "timeout", RawValue>>;
  overcommit?: Partial<Config["overcommit"]>;
};

export function parseConfig(path: string, bytes: Buffer): Config {
  const file = parseConfigFile(path, bytes, validate);
  const { quotas, historySize, ...raw } = file.value as RawConfig;
  const settings = (section: "default" | "maximum"): Settings =>
    SETTINGS.reduce<Settings>((found, setting) => {
      const value = raw[section]?.[setting];
      if (value === undefined) return found;
      const parse = (source: string): Settings => parseSetting(setting, source, String(value));
      return { ...found, ...atLineOf(file, [section, setting], parse) };
    }, {});
  const sliceSettings = (section: "default" | "maximum", keys: SliceSetting[]): SliceSettings =>
    keys.reduce<SliceSettings>((found, key) => {
      const values: Partial<Record<string, RawValue | boolean>> = raw[section] ?? {};
      if (values[key] === undefined) return found;
      const parse = (source: string): SliceSettings =>
        parseSliceSetting(key, source, String(values[key]));
      return { ...found, ...atLineOf(file, [section, key], parse) };
    }, {});

  const config: Config = {
    ...DEFAULT_CONFIG,
    ...raw,
    default: {
      ...settings("default"),
      ...sliceSettings("default", ["gpus", "wait", "priority", "swap"]),
    },
    ...(quotas && { quotas: parseQuotas(file, quotas) }),
    ...(historySize !== undefined && {
      historyBytes: atLineOf(file, ["historySize"], (source) =>
        parseDiskSize(source, String(historySize)),
      ),
    }),
    maximum: { ...settings("maximum"), ...sliceSettings("maximum", ["priority"]) },
    ...(raw.slurm?.qosPriority && {
      slurm: { ...raw.slurm, qosPriority: parseQosPriorities(file, raw.slurm.qosPriority) },
    }),
    reservedMemory: atLineOf(file, ["reservedMemory"], (source) =>
      parseSizeOrZero(source, String(raw.reservedMemory ?? 0)),
    ),
    overcommit: { ...DEFAULT_CONFIG.overcommit, ...raw.overcommit },
    swap: parseSwap(file, raw.swap ?? {}),
  };
  for (const key of [...SETTINGS, "priority"] as const) {
    atLineOf(file, ["default", key], () =>
      checkMaximums(config.default, { [key]: config.maximum[key] }),
    );
  }
  if (config.default.swap && config.overcommit.memory > 1) {
    const problem = "default.swap is set, and no slice can swap while overcommit.memory is above 1";
    throw file.errorAt(["default", "swap"], problem, "keep one of the two");
  }
  return config;
}

function priorityAt(file: ParsedConfigFile, key: KeyPath, value: RawValue): Priority {
  return atLineOf(file, key, (source) => parsePriority(source, String(value)));
}

/** Slurm keeps the names of QOSes in lower case. */
function parseQosPriorities(
  file: ParsedConfigFile,
  raw: Readonly<Record<string, RawValue>>,
): Record<string, Priority> {
  return Object.fromEntries(
    Object.entries(raw).map(([qos, value]) => [
      qos.toLowerCase(),
      priorityAt(file, ["slurm", "qosPriority", qos], value),
    ]),
  );
}

function parseQuotas(
  file: ParsedConfigFile,
  raw: NonNullable<RawConfig["quotas"]>,
): Record<string, Quota> {
  const entries = Object.entries(raw).map(
    ([key, { memory, slices, priority }]): [string, Quota] => {
      const parseKey = (): string =>
        key === "*"
          ? key
          : (key.startsWith("@") ? "@" : "") + parseUser("quotas", key.replace(/^@/, ""));
      const parseSize = (source: string): number => {
        const size = parseSizeOrZero(source, String(memory));
        if ("bytes" in size) return size.bytes;
        throw new SliceError(
          "BAD_CONFIG",
          `${source} is a percentage, and a quota adds up over all GPUs`,
          "give a size such as 40g",
        );
      };
      const size =
        memory === undefined
          ? {}
          : { memoryBytes: atLineOf(file, ["quotas", key, "memory"], parseSize) };
      return [
        atLineOf(file, ["quotas", key], parseKey),
        {
          ...size,
          ...(slices !== undefined && { slices }),
          ...(priority !== undefined && {
            priority: priorityAt(file, ["quotas", key, "priority"], priority),
          }),
        },
      ];
    },
  );
  return Object.fromEntries(entries);
}

function parseSwap(
  file: ParsedConfigFile,
  { hostMemory, idleAfter, timeout }: NonNullable<RawConfig["swap"]>,
): SwapPolicy {
  const millisecondsAt = (key: string, value: RawValue, maxMs = Infinity): number =>
    atLineOf(file, ["swap", key], (source) => {
      const text = String(value);
      const ms = Math.round(parseDuration(source, text, "a time such as 30s or 10m") * 1000);
      if (ms >= 1000 && ms <= maxMs) return ms;
      const range = maxMs === Infinity ? "1s or more" : "from 1s to 1d";
      throw badValue(source, text, "is out of range", `give ${range}, or leave it out`);
    });
  return {
    ...DEFAULT_CONFIG.swap,
    ...(hostMemory !== undefined && {
      hostMemory: atLineOf(file, ["swap", "hostMemory"], (source) =>
        parseSizeOrZero(source, String(hostMemory)),
      ),
    }),
    ...(idleAfter !== undefined && { idleAfterMs: millisecondsAt("idleAfter", idleAfter) }),
    ...(timeout !== undefined && {
      timeoutMs: millisecondsAt("timeout", timeout, MAX_SWAP_TIMEOUT_MS),
    }),
  };
}

function parseDiskSize(source: string, text: string): number {
  const size = parseMemory(source, text);
  if ("bytes" in size) return size.bytes;
  throw new SliceError("BAD_CONFIG", `${source} is a percentage`, "give a size such as 256m");
}

function parseSizeOrZero(source: string, text: string): Memory {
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
export function checkMaximums(
  settings: Settings & PrioritySetting,
  maximum: Policy["maximum"],
): void {
  const isTooHigh =
    settings.priority && maximum.priority && rankOf(settings.priority) > rankOf(maximum.priority);
  const over = isTooHigh
    ? "priority"
    : SETTINGS.find((key) => exceeds(settings[key], maximum[key]));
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
