// The limits that `update --keep` has kept for a container, and how they change its request.
import {
  parseSetting,
  type Request,
  type Setting,
  type Settings,
  SETTINGS,
} from "./request/request.js";
import { parseSliceSetting, type PrioritySetting } from "./request/slice-settings.js";
import type { Grant } from "./types.js";

const KEPT_SOURCE = "update --keep";
export const NO_LIMIT = "max";

export type Keepable = Setting | "priority";
export const KEEPABLE: readonly Keepable[] = [...SETTINGS, "priority"];

/** Values are spelled as for `update`. A list has one for each GPU, or a single one for them all. */
export type Kept = Readonly<Partial<Record<Keepable, readonly string[]>>>;

/** What these grants have for each of `settings`. */
export function keptFrom(grants: readonly Grant[], settings: readonly Keepable[]): Kept {
  const spell = ({
    memoryBytes,
    computePercent,
    weight,
    priority,
  }: Grant): Record<Keepable, string> => ({
    memory: memoryBytes === null ? NO_LIMIT : `${memoryBytes}b`,
    compute: computePercent === null ? NO_LIMIT : `${computePercent}%`,
    weight: String(weight),
    priority: priority ?? "normal",
  });
  return Object.fromEntries(
    settings.map((setting) => {
      const values = grants.map((grant) => spell(grant)[setting]);
      return [setting, new Set(values).size === 1 ? values.slice(0, 1) : values];
    }),
  );
}

/** A kept setting replaces all that the request says of it, also for single GPUs. */
export function withKept(request: Request, kept: Kept): Request {
  const settings = KEEPABLE.filter((setting) => kept[setting]);
  const isReplaced = (key: string): boolean => settings.some((setting) => key.startsWith(setting));
  const rest = (own: object): Settings =>
    Object.fromEntries(Object.entries(own).filter(([key]) => !isReplaced(key)));
  const { gpus: single = {}, ...whole } = request;
  const gpus = Object.fromEntries(Object.entries(single).map(([gpu, own]) => [gpu, rest(own)]));
  let common = rest(whole);
  for (const setting of settings) {
    const values = (kept[setting] ?? []).map((text) => parseKept(setting, text));
    if (values.length === 1) common = { ...common, ...values[0] };
    else values.forEach((value, position) => (gpus[position] = { ...gpus[position], ...value }));
  }
  const left = Object.entries(gpus).filter(([, own]) => Object.keys(own).length > 0);
  return left.length > 0 ? { ...common, gpus: Object.fromEntries(left) } : common;
}

/** A lifted limit is a source with an undefined value, which also hides the host's default. */
function parseKept(setting: Keepable, text: string): Settings & PrioritySetting {
  if (setting === "priority") return parseSliceSetting(setting, KEPT_SOURCE, text);
  if (text !== NO_LIMIT) return parseSetting(setting, KEPT_SOURCE, text);
  return { [setting]: undefined, [`${setting}Source`]: KEPT_SOURCE };
}

/** For a resize that is kept, so that `inspect` says so at once. */
export function asKept<G extends Grant>(grant: G, settings: readonly Keepable[]): G {
  return {
    ...grant,
    ...Object.fromEntries(settings.map((each) => [`${each}Source`, KEPT_SOURCE])),
  };
}
