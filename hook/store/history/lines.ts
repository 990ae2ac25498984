// The text of a history file: one entry a line, as JSON.
import validate from "schema:history";
import { type Entry, HISTORY_VERSION } from "../../policy/history/entry.js";

/** What a reader had to leave out. */
export class Skipped {
  damagedLines = 0;
  laterVersionLines = 0;
  readonly damagedFiles: string[] = [];
}

export function toLines(entries: readonly Entry[]): string {
  return entries.map((entry) => `${JSON.stringify(entry)}\n`).join("");
}

/** A broken last line with no newline is not counted: its writer has not finished, or was killed. */
export function parseLines(text: string, skipped = new Skipped()): Entry[] {
  const entries: Entry[] = [];
  const lines = text.split("\n");
  for (const [at, line] of lines.entries()) {
    if (line.trim() === "") continue;
    const parsed = parseJson(line);
    if (validate(parsed)) entries.push(parsed as Entry);
    else if (isLaterVersion(parsed)) skipped.laterVersionLines++;
    else if (at < lines.length - 1) skipped.damagedLines++;
  }
  return entries;
}

export function parseJson(line: string): unknown {
  try {
    return JSON.parse(line);
  } catch {
    return undefined;
  }
}

function isLaterVersion(parsed: unknown): boolean {
  const { version } = Object(parsed) as Record<string, unknown>;
  return typeof version === "number" && version > HISTORY_VERSION;
}
