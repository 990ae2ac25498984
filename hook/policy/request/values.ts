// The spellings of one value: a size, a share of compute, a weight, a duration.
import { SliceError } from "../../base/errors.js";
import { quote } from "../../base/text.js";
import { formatBytes, GIB, KIB, MIB, roundPercent } from "../../base/units.js";

export type Percent = Readonly<{ percent: number }>;
export type Memory = Readonly<{ bytes: number }> | Percent;

export const DEFAULT_WEIGHT = 100;
export const MAX_SLICE_GPUS = 16;
export const MAX_WEIGHT = 10_000;

const MAX_VALUE_CHARS = 64;
const UNIT_BYTES: Readonly<Record<string, number>> = {
  b: 1,
  k: KIB,
  m: MIB,
  g: GIB,
  t: 1024 * GIB,
};
const UNIT_SECONDS: Readonly<Record<string, number>> = {
  s: 1,
  m: 60,
  h: 3600,
  d: 86_400,
  w: 604_800,
};
const MAX_SECONDS = 100 * 365 * 86_400;
const DURATION_PART =
  /(\d+(?:\.\d+)?)\s*(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?|w(?:eeks?)?)\s*/gi;
const NUMBER_AND_UNIT = /^(\d+(?:\.\d+)?|\.\d+)\s*(%|b|[kmgt]i?b?)?$/i;

/** `source` says where the text came from, such as "gpuslice.memory" or "--memory". */
export function badValue(source: string, text: string, why: string, remedy: string): SliceError {
  return new SliceError("BAD_REQUEST", `${source}=${quote(text)} ${why}`, remedy);
}

/** Takes off the blanks and the quotes that YAML and env files leave on a value. */
export function unwrap(text: string): string {
  const trimmed = text.trim();
  return (/^(["'])(.*)\1$/s.exec(trimmed)?.[2] ?? trimmed).trim();
}

type Reading = Readonly<{ value: number; unit: string }>;

function read(source: string, text: string, kind: string, example: string): Reading {
  const bare = unwrap(text);
  if (bare === "") throw badValue(source, text, "is empty", `give ${example}, or leave it out`);
  if (bare.length > MAX_VALUE_CHARS) throw badValue(source, text, "is too long", `give ${example}`);

  const match = NUMBER_AND_UNIT.exec(bare);
  if (match) return { value: Number(match[1]), unit: match[2]?.toLowerCase() ?? "" };

  if (/^\d+,\d/.test(bare) && NUMBER_AND_UNIT.test(bare.replace(",", "."))) {
    const decimal = bare.replace(",", ".");
    if (!/,\d{3}(?!\d)/.test(bare)) {
      throw badValue(source, text, "has a decimal comma", `write ${decimal}`);
    }
    throw badValue(source, text, "has a comma", `write ${bare.replace(",", "")} or ${decimal}`);
  }
  throw badValue(source, text, `is not ${kind}`, `give ${example}`);
}

/** A bare number is refused, unless the caller knows that it counts `bareUnitBytes`. */
export function parseMemory(source: string, text: string, bareUnitBytes?: number): Memory {
  const example = "a size such as 8g or 512m, or a share such as 50%";
  const { value, unit } = read(source, text, "a size", example);
  if (value === 0) throw badValue(source, text, "is not a size", `give ${example}`);

  const isFraction = unit === "" && value < 1 && bareUnitBytes === undefined;
  if (unit === "%" || isFraction) {
    const percent = roundPercent(isFraction ? value * 100 : value);
    if (percent > 100) throw badValue(source, text, "is over 100%", `give ${example}`);
    if (percent === 0) throw badValue(source, text, "is too small", `give ${example}`);
    return { percent };
  }

  const unitBytes = unit === "" ? bareUnitBytes : UNIT_BYTES[unit.charAt(0)];
  if (unitBytes === undefined) {
    const remedy = `write ${value}m for MiB, ${value}g for GiB or ${value}b for bytes`;
    throw badValue(source, text, "has no unit", remedy);
  }
  const bytes = Math.floor(value * unitBytes);
  if (bytes < MIB) {
    const why = `reads as ${formatBytes(bytes)}, too small to be meant`;
    throw badValue(source, text, why, `give ${example}`);
  }
  if (!Number.isSafeInteger(bytes)) throw badValue(source, text, "is too large", `give ${example}`);
  return { bytes };
}

/** A bare number below 1 is a fraction, unless the caller knows that it is a percentage. */
export function parseCompute(source: string, text: string, bareIsPercent = false): Percent {
  const example = "a percentage from 1% to 100%, such as 30";
  const { value, unit } = read(source, text, "a number", example);
  if (unit !== "" && unit !== "%") {
    throw badValue(source, text, "is not a percentage", `give ${example}`);
  }
  const mayBeFraction = unit === "" && !bareIsPercent;
  if (mayBeFraction && value === 1) {
    throw badValue(source, text, "could mean 1% or the whole card", "write 1% or 100%");
  }
  const percent = roundPercent(mayBeFraction && value < 1 ? value * 100 : value);
  if (percent < 1 || percent > 100) {
    throw badValue(source, text, "is out of range", `give ${example}`);
  }
  return { percent };
}

export function parseWeight(source: string, text: string): number {
  const example = `a whole number from 1 to ${MAX_WEIGHT} (the default is ${DEFAULT_WEIGHT})`;
  const { value, unit } = read(source, text, "a number", example);
  if (unit !== "" || !Number.isInteger(value)) {
    throw badValue(source, text, "is not a whole number", `give ${example}`);
  }
  if (value < 1 || value > MAX_WEIGHT) {
    throw badValue(source, text, "is out of range", `give ${example}`);
  }
  return value;
}

/** In seconds. */
export function parseDuration(
  source: string,
  text: string,
  example = "a time such as 10m, 1h30m or 7d",
): number {
  const bare = unwrap(text);
  if (/^\d+(\.\d+)?$/.test(bare)) {
    throw badValue(
      source,
      text,
      "has no unit",
      `write ${bare}s for seconds, ${bare}m for minutes or ${bare}h for hours`,
    );
  }
  if (bare === "" || bare.length > MAX_VALUE_CHARS || bare.replace(DURATION_PART, "") !== "") {
    throw badValue(source, text, "is not a duration", `give ${example}`);
  }
  const seconds = [...bare.matchAll(DURATION_PART)].reduce(
    (sum, [, value, unit = ""]) =>
      sum + Number(value) * (UNIT_SECONDS[unit.charAt(0).toLowerCase()] ?? 0),
    0,
  );
  if (seconds > MAX_SECONDS) throw badValue(source, text, "is over 100 years", `give ${example}`);
  return seconds;
}
