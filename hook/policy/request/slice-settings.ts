// The settings that belong to a slice as a whole: its GPUs, priority and user, and whether it waits
// and swaps.
import { badValue, MAX_SLICE_GPUS, parseDuration, unwrap } from "./values.js";

/** Any `count` of the GPUs on offer, or those with these indexes or UUIDs ("all" is every one). */
export type Select = Readonly<{ count: number }> | Readonly<{ devices: readonly string[] }>;

/** Null is for as long as it takes, and 0 is not at all. */
export type Wait = Readonly<{ seconds: number | null }>;

/** Lowest first, as enum gs_priority numbers them. */
export const PRIORITIES = ["low", "normal", "high"] as const;
export type Priority = (typeof PRIORITIES)[number];

export type PrioritySetting = Readonly<{ priority?: Priority; prioritySource?: string }>;

export type SliceSettings = PrioritySetting &
  Readonly<{
    select?: Select | undefined;
    selectSource?: string;
    wait?: Wait | undefined;
    waitSource?: string;
    swap?: boolean | undefined;
    swapSource?: string;
    user?: string;
  }>;

export const SLICE_SETTINGS = ["gpus", "wait", "user", "priority", "swap"] as const;
export type SliceSetting = (typeof SLICE_SETTINGS)[number];

const MAX_USER_CHARS = 256;
const MAX_LIST_CHARS = 1024;

export function parseSliceSetting(
  setting: SliceSetting,
  source: string,
  text: string,
): SliceSettings {
  if (setting === "gpus") return { select: parseSelect(source, text), selectSource: source };
  if (setting === "wait") return { wait: parseWait(source, text), waitSource: source };
  if (setting === "priority")
    return { priority: parsePriority(source, text), prioritySource: source };
  if (setting === "swap") return { swap: parseSwap(source, text), swapSource: source };
  return { user: parseUser(source, text) };
}

export function parsePriority(source: string, text: string): Priority {
  const bare = unwrap(text).toLowerCase();
  const priority = PRIORITIES.find((known) => known === bare);
  if (priority) return priority;
  const isNumber = /^[+-]?\d+$/.test(bare);
  const why = isNumber
    ? "is a number, and tools disagree on which end is high"
    : "is not a priority";
  throw badValue(source, text, bare === "" ? "is empty" : why, "write high, normal or low");
}

function parseSelect(source: string, text: string): Select {
  const bare = unwrap(unwrap(text)); // Docker's own lists are often quoted twice
  const remedy = "write auto, auto:N, device=LIST or all";
  if (bare.length > MAX_LIST_CHARS) throw badValue(source, text, "is too long", remedy);
  if (/^all$/i.test(bare)) return { devices: ["all"] };
  if (/^\d+$/.test(bare)) {
    const both = `write auto:${bare} for a count, or device=${bare} for an index`;
    throw badValue(source, text, "could be a count or an index", both);
  }

  const auto = /^auto(?:\s*:\s*(\d+))?$/i.exec(bare);
  if (auto) {
    const count = Number(auto[1] ?? 1);
    if (count >= 1 && count <= MAX_SLICE_GPUS) return { count };
    throw badValue(source, text, "is out of range", `ask for 1 to ${MAX_SLICE_GPUS} GPUs`);
  }

  const devices = /^device\s*=(.*)$/is.exec(bare)?.[1]?.split(",").map(unwrap);
  if (devices?.every((name) => /^(\d{1,3}|GPU-[\da-f-]+)$/i.test(name))) return { devices };
  if (devices)
    throw badValue(
      source,
      text,
      "is not a list of GPUs",
      "list indexes or UUIDs, as in device=0,2",
    );
  throw badValue(source, text, bare === "" ? "is empty" : "does not choose GPUs", remedy);
}

function parseWait(source: string, text: string): Wait {
  if (/^(true|yes|on)$/i.test(unwrap(text))) return { seconds: null };
  if (/^(false|no|off|0)$/i.test(unwrap(text))) return { seconds: 0 };
  return { seconds: parseDuration(source, text, "true, false, or a time such as 10m or 1h30m") };
}

/** Undefined if the text says neither. */
export function readBoolean(text: string): boolean | undefined {
  if (/^(true|yes|on|1)$/i.test(unwrap(text))) return true;
  return /^(false|no|off|0)$/i.test(unwrap(text)) ? false : undefined;
}

function parseSwap(source: string, text: string): boolean {
  const swap = readBoolean(text);
  if (swap !== undefined) return swap;
  if (/^[\d.]+\s*(%|[kmgt]i?b?)$/i.test(unwrap(text))) {
    const remedy = "write true, and give the limit with gpuslice.memory or --memory";
    throw badValue(source, text, "takes no size", remedy);
  }
  const why = unwrap(text) === "" ? "is empty" : "is neither true nor false";
  throw badValue(source, text, why, "write true or false");
}

/** It need not be an account on the host: JupyterHub's names are often e-mail addresses. */
export function parseUser(source: string, text: string): string {
  const name = unwrap(text);
  const remedy = "give a user's name, such as alice";
  if (name === "") throw badValue(source, text, "is empty", `${remedy}, or leave it out`);
  if (name.length > MAX_USER_CHARS) throw badValue(source, text, "is too long", remedy);
  // eslint-disable-next-line no-control-regex
  if (/^[@*]|[\x00-\x1f\x7f]/.test(name))
    throw badValue(source, text, "is not a user's name", remedy);
  return name;
}
