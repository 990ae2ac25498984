// The period that a report covers, and the spellings of its two ends.
import { SliceError } from "../../base/errors.js";
import { badValue, parseDuration, unwrap } from "../request/values.js";

/** It includes its start and not its end, so that adjacent periods add up. Either may be infinite. */
export type Period = Readonly<{ sinceMs: number; untilMs: number }>;

const EXAMPLE = "a time such as 30d, 12h or 2w, or a date such as 2025-03-01 or 2025-03-01T08:00";
const DATE =
  /^(\d{4})[-/](\d\d?)(?:[-/](\d\d?)(?:[T ](\d\d?):(\d\d)(:\d\d(?:\.\d+)?)? ?(Z|UTC|[+-]\d\d:?\d\d)?)?)?$/i;

export function parsePeriod(
  { since, until }: Readonly<{ since?: string | undefined; until?: string | undefined }>,
  nowMs: number,
): Period {
  const sinceMs = since === undefined ? -Infinity : parseMoment("--since", since, nowMs);
  const untilMs = until === undefined ? Infinity : parseMoment("--until", until, nowMs);
  if (sinceMs < Math.min(untilMs, nowMs)) return { sinceMs, untilMs };
  const problem = `--since is not before ${untilMs < nowMs ? "--until" : "the present"}`;
  throw new SliceError("BAD_USAGE", problem, "give an earlier one");
}

/** A duration counts back from now. A date is in the host's time zone, unless it names one. */
function parseMoment(source: string, text: string, nowMs: number): number {
  const bare = unwrap(text);
  if (/^\d\d?[-/.]\d\d?[-/.]\d+$/.test(bare)) {
    throw badValue(source, text, "could have the day or the month first", "write YYYY-MM-DD");
  }
  const match = DATE.exec(bare);
  if (!match) return nowMs - parseDuration(source, bare.replace(/\s+ago$/i, ""), EXAMPLE) * 1000;

  const [, year, month = "", day = "1", hour = "0", minute = "00", second = "", zone = ""] = match;
  const date = `${year}-${month.padStart(2, "0")}-${day.padStart(2, "0")}`;
  const offset = zone.toUpperCase().replace("UTC", "Z");
  const ms = Date.parse(`${date}T${hour.padStart(2, "0")}:${minute}${second}${offset}`);
  // Date.parse takes 30 February for a day in March.
  if (Number.isNaN(ms) || new Date(date).getUTCDate() !== Number(day)) {
    throw badValue(source, text, "is not in the calendar", "write YYYY-MM-DD");
  }
  return ms;
}
