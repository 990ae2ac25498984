// Reads a JSON file that a person edits, and says on which line it is wrong.
import type { ErrorObject, ValidateFunction } from "ajv";
import * as jsonc from "jsonc-parser";
import { SliceError } from "../base/errors.js";
import { closest, escapeControls, quote } from "../base/text.js";

export type KeyPath = readonly string[];

export type SettingsFile = Readonly<{
  value: unknown;
  /** An error that points at the line of this key. */
  errorAt: (key: KeyPath, problem: string, remedy: string) => SliceError;
}>;

const MAX_DEPTH = 64;

/** Takes a byte-order mark, UTF-16, any line ends, comments and trailing commas. */
export function parseSettingsFile(
  path: string,
  bytes: Buffer,
  validate: ValidateFunction,
): SettingsFile {
  const text = decode(bytes).replace(/\r\n?/g, "\n");
  const fail = (offset: number, problem: string, remedy: string): SliceError => {
    const line = text.slice(0, offset).split("\n").length;
    return new SliceError("BAD_CONFIG", `${path}, line ${line}: ${problem}`, remedy);
  };

  // Keys are checked on the way, since a parser keeps the last of two without a word.
  const offsets = new Map<string, number>();
  const enter = (offset: number, _a: number, _b: number, _c: number, at: () => unknown[]): void => {
    if (at().length > MAX_DEPTH) throw fail(offset, "nested too deeply", "correct the JSON");
  };
  const options = { allowTrailingComma: true, allowEmptyContent: true };
  const visitor: jsonc.JSONVisitor = {
    onObjectBegin: enter,
    onArrayBegin: enter,
    onObjectProperty: (name, offset, _length, _line, _column, parents) => {
      const key = [...parents(), name].join(".");
      if (offsets.has(key)) throw fail(offset, `${quote(key)} is set twice`, "keep one");
      if (name === "__proto__") throw fail(offset, `unknown key ${quote(key)}`, "remove it");
      offsets.set(key, offset);
    },
    onError: (code, offset, length) => {
      const found = length > 0 ? quote(text.slice(offset, offset + length)) : "the end";
      throw fail(offset, `${describeJsonError(code)} at ${found}`, "correct the JSON there");
    },
  };
  jsonc.visit(text, visitor, options);

  const parsed: unknown = jsonc.parse(text, [], options);
  const value = parsed === undefined ? {} : parsed;
  const errorAt: SettingsFile["errorAt"] = (key, problem, remedy) =>
    fail(offsets.get(key.join(".")) ?? 0, problem, remedy);
  const violation = validate(value) ? undefined : validate.errors?.[0];
  if (violation) throw errorAt(...explain(violation));
  return { value, errorAt };
}

/** The parser's "CommaExpected" is "comma expected". */
export function describeJsonError(code: jsonc.ParseErrorCode): string {
  return jsonc
    .printParseErrorCode(code)
    .replace(/\B[A-Z]/g, " $&")
    .toLowerCase();
}

function decode(bytes: Buffer): string {
  const even = bytes.subarray(0, bytes.length & ~1);
  const isBigEndian = (bytes[0] === 0xfe && bytes[1] === 0xff) || bytes[0] === 0;
  const isLittleEndian = (bytes[0] === 0xff && bytes[1] === 0xfe) || bytes[1] === 0;
  const wide = isBigEndian ? Buffer.from(even).swap16() : even;
  const text = isBigEndian || isLittleEndian ? wide.toString("utf16le") : bytes.toString("utf8");
  return text.replace(/^\ufeff/, "");
}

function explain(violation: ErrorObject): [key: KeyPath, problem: string, remedy: string] {
  const key = violation.instancePath.split("/").slice(1);
  if (violation.keyword === "additionalProperties") {
    const name = String(violation.params.additionalProperty);
    const known = Object.keys((violation.parentSchema?.properties ?? {}) as object);
    const meant = closest(name, known);
    const remedy = meant ? `did you mean "${meant}"?` : `the keys here are ${known.join(", ")}`;
    return [[...key, name], `unknown key ${quote([...key, name].join("."))}`, remedy];
  }
  const rule =
    violation.keyword === "pattern"
      ? "must be an absolute path"
      : violation.keyword === "enum"
        ? `must be one of ${(violation.schema as unknown[]).join(", ")}`
        : (violation.message ?? "is not valid").replace(",", " or ");
  const found = escapeControls(JSON.stringify(violation.data).slice(0, 80));
  return [key, `${key.join(".") || "the file"} is ${found}`, `it ${rule}`];
}
