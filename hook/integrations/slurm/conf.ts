// The syntax that slurm.conf, gres.conf and oci.conf share.
import { dirname, resolve } from "node:path";

export type ReadText = (path: string) => string | undefined;

/** The settings on one line. Keys are in lower case, since Slurm takes any. */
export type Line = Readonly<Partial<Record<string, string>>>;

export const MAX_INCLUDE_DEPTH = 8;

/** A file that is missing has no lines. */
export function readConf(readText: ReadText, path: string): Line[] {
  return textLines(readText, path).flatMap(({ text }): Line[] => {
    const pairs = [...text.matchAll(/(\w+)\s*=\s*(?:"([^"]*)"|(\S*))/g)].map(
      ([, key = "", quoted, bare]) => [key.toLowerCase(), quoted ?? bare] as const,
    );
    return pairs.length > 0 ? [Object.fromEntries(pairs)] : [];
  });
}

/** The files that `readConf` takes lines from: `path`, and those that it includes. */
export function filesOf(readText: ReadText, path: string): string[] {
  return [...new Set(textLines(readText, path).map((line) => line.path))];
}

/** Without comments, with continued lines joined, and with each Include replaced by its file. */
function textLines(readText: ReadText, path: string, depth = 0): { path: string; text: string }[] {
  return (readText(path) ?? "")
    .replace(/(?<!\\)#.*/g, "")
    .replace(/\\[ \t\r]*\n/g, "")
    .split("\n")
    .flatMap((text) => {
      const included = /^\s*include\s+(\S+)/i.exec(text)?.[1];
      return included !== undefined && depth < MAX_INCLUDE_DEPTH
        ? textLines(readText, resolve(dirname(path), included), depth + 1)
        : [{ path, text }];
    });
}

/** The last value given for a key. */
export function valueOf(lines: readonly Line[], key: string): string | undefined {
  return lines.findLast((line) => line[key] !== undefined)?.[key];
}

/** Splits at the commas that are not inside brackets or parentheses. */
export function splitList(list: string): string[] {
  return list.match(/(?:\[[^\]]*\]|\([^)]*\)|[^,])+/g) ?? [];
}

/** "a[08-10],b" is a08, a09, a10 and b. Slurm writes node names and device files this way. */
export function expandNames(list: string): string[] {
  return splitList(list).flatMap((name) => {
    const match = /^(.*?)\[([^\]]*)\](.*)$/.exec(name);
    if (!match) return [name];
    const [, before = "", ranges = "", after = ""] = match;
    return expandRanges(ranges).flatMap((number) => expandNames(before + number + after));
  });
}

/** "0,2-3" is 0, 2 and 3. */
export function expandRanges(ranges: string): string[] {
  return ranges.split(",").flatMap((range) => {
    const [first = "", last = first] = range.split("-");
    return Array.from({ length: Number(last) - Number(first) + 1 }, (_, offset) =>
      String(Number(first) + offset).padStart(first.length, "0"),
    );
  });
}
