/** What a built library or program needs and offers, as objdump and ldd tell it. */
import { execFileSync } from "node:child_process";

function dynamicSymbols(file: string): string[] {
  const lines = execFileSync("objdump", ["-T", file], { encoding: "utf8" }).split("\n");
  return lines.filter((line) => /^[0-9a-f]{8,} /.test(line));
}

/** The N of the newest GLIBC_2.N among its symbols. */
export function glibcNeededBy(file: string): number {
  const minors = dynamicSymbols(file).map((line) => Number(/GLIBC_2\.(\d+)/.exec(line)?.[1] ?? 0));
  return Math.max(...minors);
}

export function exportsOf(file: string): string[] {
  const defined = dynamicSymbols(file).filter((line) => !/\*(UND|ABS)\*/.test(line));
  return defined.map((line) => line.slice(line.lastIndexOf(" ") + 1)).sort();
}

/** The paths of the shared libraries that the loader finds for these files. */
export function librariesOf(...files: string[]): string[] {
  return execFileSync("ldd", files, { encoding: "utf8" }).match(/(?<==> )\/\S+/g) ?? [];
}
