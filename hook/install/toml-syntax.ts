// Parses TOML, and edits one value in its text, for ConfigFile. The edits use the parser's source
// ranges, so comments and layout survive.
import { getStaticTOMLValue, ParseError, parseTOML, type AST } from "toml-eslint-parser";
import { isTable, isUnder, type KeyPath, MAX_DEPTH, type Syntax, TOO_DEEP } from "./config-file.js";

/** Marks a table that gpuslice added, so that it is removed along with its last key. */
export const MARK = "# added by gpuslice";

type Section = Readonly<{ key: KeyPath; header?: AST.TOMLTable; pairs: AST.TOMLKeyValue[] }>;

export const TOML_SYNTAX: Syntax = {
  parse(text) {
    try {
      const table = getStaticTOMLValue(parse(text));
      if (isDeeperThan(MAX_DEPTH, table)) return { problem: TOO_DEEP };
      return { table: isTable(table) ? table : {} };
    } catch (error) {
      if (error instanceof RangeError) return { problem: TOO_DEEP }; // the parser's stack overflowed
      if (!(error instanceof ParseError)) throw error;
      // The parser points at whatever follows something unfinished, even on a later line.
      const line = /^(Unterminated|Unspecified|Expected equal|The key, equals)/.test(error.message)
        ? text.slice(0, error.index).trimEnd().split("\n").length
        : error.lineNumber;
      return { line, problem: `not valid TOML (${error.message.toLowerCase()})` };
    }
  },
  set,
  remove,
};

function parse(text: string): AST.TOMLProgram {
  return parseTOML(text.replace(/^\ufeff/, " "), { tomlVersion: "1.0" });
}

function isDeeperThan(levels: number, value: unknown): boolean {
  if (typeof value !== "object" || value === null) return false;
  return levels === 0 || Object.values(value).some((inner) => isDeeperThan(levels - 1, inner));
}

function sectionsOf(text: string): Section[] {
  const { body } = parse(text).body[0];
  return [
    { key: [], pairs: body.filter((node) => node.type === "TOMLKeyValue") },
    ...body
      .filter((node) => node.type === "TOMLTable")
      .map((header) => ({ key: header.resolvedKey.map(String), header, pairs: header.body })),
  ];
}

function keyOf(section: Section, pair: AST.TOMLKeyValue): KeyPath {
  return [...section.key, ...getStaticTOMLValue(pair.key)];
}

function isSame(one: KeyPath, other: KeyPath): boolean {
  return one.length === other.length && isUnder(one, other);
}

function set(text: string, key: KeyPath, value: unknown): string {
  const sections = sectionsOf(text);
  const old = sections.flatMap((at) => at.pairs.filter((pair) => isSame(keyOf(at, pair), key)))[0];
  if (old?.value.type === "TOMLArray" && Array.isArray(value)) {
    return setList(text, old.value, value);
  }
  if (old !== undefined) return splice(text, old.value.range, formatValue(value));

  const parent = key.slice(0, -1);
  const eol = text.includes("\r\n") ? "\r\n" : "\n";
  const section = sections.find(
    (at) =>
      isSame(at.key, parent) ||
      (isUnder(parent, at.key) && at.pairs.some((pair) => isUnder(keyOf(at, pair), parent))),
  );
  const line = `${formatKey(key.slice((section?.key ?? parent).length))} = ${formatValue(value)}`;
  if (section === undefined) {
    const gap = text === "" ? "" : eol.repeat(text.endsWith("\n") ? 1 : 2);
    return `${text}${gap}[${formatKey(parent)}] ${MARK}${eol}  ${line}${eol}`;
  }

  const last = section.pairs.at(-1) ?? section.header;
  if (last === undefined) return line + eol + text;
  const indent = /^[ \t]*/.exec(text.slice(lineStart(text, last.range[0])))?.[0] ?? "";
  const end = lineEnd(text, last.range[1]);
  return splice(text, [end, end], `${eol}${indent}${last === section.header ? "  " : ""}${line}`);
}

/** Prepending or removing one item is done in place, which keeps the comments in the list. */
function setList(text: string, list: AST.TOMLArray, wanted: readonly unknown[]): string {
  const items = list.elements.map((item) => getStaticTOMLValue(item));
  const inside = list.range[0] + 1;
  if (items.length > 0 && formatValue(wanted.slice(1)) === formatValue(items)) {
    return splice(text, [inside, inside], `${formatValue(wanted[0])}, `);
  }
  const gone = list.elements.find(
    (_, index) => formatValue(items.toSpliced(index, 1)) === formatValue(wanted),
  );
  const comma = gone && /^\s*, ?|^(?=(\s|#.*\n)*\])/.exec(text.slice(gone.range[1]));
  if (gone && comma) return splice(text, [gone.range[0], gone.range[1] + comma[0].length], "");
  return splice(text, list.range, formatValue(wanted));
}

function remove(text: string, key: KeyPath): string {
  for (const section of sectionsOf(text)) {
    const pair = section.pairs.find((candidate) => isUnder(keyOf(section, candidate), key));
    if (pair !== undefined) return remove(removeLine(text, pair.range), key);

    if (section.header === undefined || section.pairs.length > 0) continue;
    const [start, end] = section.header.range;
    const isOurs = text.startsWith(` ${MARK}`, end);
    if (isOurs) {
      const gap = /(?<=\n)\r?\n$/.exec(text.slice(0, start))?.[0] ?? "";
      return remove(removeLine(text, [start - gap.length, end + 1 + MARK.length]), key);
    }
    if (isUnder(section.key, key)) return remove(removeLine(text, [start, end]), key);
  }
  return text;
}

/** Removes the range with its whole line, unless a comment follows it there. */
function removeLine(text: string, [start, end]: AST.Range): string {
  const rest = /^[ \t]*(\r?\n|$)/.exec(text.slice(end));
  return splice(text, rest ? [lineStart(text, start), end + rest[0].length] : [start, end], "");
}

function lineStart(text: string, offset: number): number {
  return text.slice(0, offset).lastIndexOf("\n") + 1;
}

function lineEnd(text: string, offset: number): number {
  return offset + text.slice(offset).search(/\r?\n|$/);
}

function splice(text: string, [start, end]: AST.Range, replacement: string): string {
  return text.slice(0, start) + replacement + text.slice(end);
}

function formatKey(key: KeyPath): string {
  return key.map((part) => (/^[\w-]+$/.test(part) ? part : formatValue(part))).join(".");
}

function formatValue(value: unknown): string {
  if (Array.isArray(value)) return `[${value.map(formatValue).join(", ")}]`;
  return JSON.stringify(value).replaceAll("\x7f", "\\u007f");
}
