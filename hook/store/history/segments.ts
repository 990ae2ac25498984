// The final entries, in numbered files of the history directory. Entries are appended to the
// highest, NUMBER.jsonl. When that is full it becomes NUMBER.jsonl.gz, and the oldest are removed.
import * as fs from "node:fs";
import { join } from "node:path";
import { gunzipSync, gzipSync } from "node:zlib";
import { tolerate } from "../../base/errors.js";
import { MIB } from "../../base/units.js";
import { readIfExists, withFile, writeDurably } from "../../linux/files.js";
import { type Entry, identityOf } from "../../policy/history/entry.js";
import { parseJson, parseLines, type Skipped, toLines } from "./lines.js";

/** Each save reads the whole of the last segment, so it is small. */
const SEGMENT_BYTES = MIB;
const FEWEST_SEGMENTS = 8;

/** Needs no privilege. */
export function namesInHistory(historyDir: string): string[] {
  return tolerate(["ENOENT"], () => fs.readdirSync(historyDir)) ?? [];
}

/** In rising order. A number above 1 in first place means that older segments have been removed. */
export function segmentNumbers(historyDir: string): number[] {
  const numbers = namesInHistory(historyDir).flatMap(
    (name) => /^(\d{8})\.jsonl(\.gz)?$/.exec(name)?.[1] ?? [],
  );
  return [...new Set(numbers.map(Number))].sort((a, b) => a - b);
}

function pathsOf(historyDir: string, number: number): Record<"plain" | "compressed", string> {
  const plain = join(historyDir, `${String(number).padStart(8, "0")}.jsonl`);
  return { plain, compressed: `${plain}.gz` };
}

/** It may leave out a segment whose entries all ended before `sinceMs`. */
export function readSegment(
  historyDir: string,
  number: number,
  sinceMs: number,
  skipped: Skipped,
): Entry[] {
  // The plain file is removed only after the compressed one is complete.
  const { plain, compressed } = pathsOf(historyDir, number);
  const text = readIfExists(plain);
  if (text) return parseLines(text.toString(), skipped);
  if ((fs.statSync(compressed, { throwIfNoEntry: false })?.mtimeMs ?? 0) < sinceMs) return [];
  const bytes = readIfExists(compressed);
  try {
    return bytes ? parseLines(gunzipSync(bytes, { chunkSize: MIB }).toString(), skipped) : [];
  } catch {
    skipped.damagedFiles.push(compressed);
    return [];
  }
}

/** The number of the segment to append to. It finishes a compression that was interrupted. */
function openNumber(historyDir: string): number {
  const last = segmentNumbers(historyDir).at(-1) ?? 1;
  const { plain, compressed } = pathsOf(historyDir, last);
  if (!fs.existsSync(compressed)) return last;
  fs.rmSync(plain, { force: true });
  return last + 1;
}

/**
 * Appends those of `entries` that the open segment lacks, and returns the identities of all that it
 * then has. So it can be repeated after a kill, as long as the segment has not been closed.
 */
export function appendEntries(historyDir: string, entries: readonly Entry[]): Set<string> {
  const { plain } = pathsOf(historyDir, openNumber(historyDir));
  const bytes = readIfExists(plain) ?? Buffer.alloc(0);
  const saved = new Set(parseLines(bytes.toString()).map(identityOf));
  const added = entries.filter((entry) => !saved.has(identityOf(entry)));
  if (entries.length === 0) return saved;

  const tailStart = bytes.lastIndexOf("\n") + 1;
  const lacksOnlyNewline = parseJson(bytes.subarray(tailStart).toString()) !== undefined;
  withFile(plain, "a", (fd) => {
    if (!lacksOnlyNewline) fs.ftruncateSync(fd, tailStart);
    fs.writeFileSync(fd, (lacksOnlyNewline ? "\n" : "") + toLines(added));
    fs.fsyncSync(fd);
  });
  withFile(historyDir, "r", fs.fsyncSync);
  return new Set([...saved, ...added.map(identityOf)]);
}

/** Call it only when no entry of the open segment could be passed to `appendEntries` again. */
export function closeSegmentIfFull(historyDir: string, maxBytes: number): void {
  const { plain, compressed } = pathsOf(historyDir, openNumber(historyDir));
  if (sizeOf(plain) < Math.min(SEGMENT_BYTES, maxBytes / FEWEST_SEGMENTS)) return;
  writeDurably(compressed, gzipSync(fs.readFileSync(plain)));
  fs.unlinkSync(plain);
}

/** The last segment always stays, since its number is where the count goes on. */
export function removeOldestSegments(historyDir: string, maxBytes: number): void {
  const sizes = namesInHistory(historyDir).map((name) => sizeOf(join(historyDir, name)));
  let totalBytes = sizes.reduce((sum, size) => sum + size, 0);
  for (const number of segmentNumbers(historyDir).slice(0, -1)) {
    if (totalBytes <= maxBytes) return;
    for (const path of Object.values(pathsOf(historyDir, number))) {
      totalBytes -= sizeOf(path);
      fs.rmSync(path, { force: true });
    }
  }
}

function sizeOf(path: string): number {
  return fs.statSync(path, { throwIfNoEntry: false })?.size ?? 0;
}
