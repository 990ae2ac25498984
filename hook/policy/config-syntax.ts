// Parses the configuration file as JSON with comments and checks it against its schema. Every error
// names a line.
import type * as Encoding from "@exodus/bytes/encoding-lite.js";
import type { ErrorObject, ValidateFunction } from "ajv";
import * as jsonc from "jsonc-parser";
import { SliceError } from "../base/errors.js";
import { closest, escapeControls, quote } from "../base/text.js";

export type KeyPath = readonly string[];

export type ParsedConfigFile = Readonly<{
  value: unknown;
  /** An error that points at the line of this key. */
  errorAt: (key: KeyPath, problem: string, remedy: string) => SliceError;
}>;

const MAX_DEPTH = 64;
const HAS_NUL = "found a NUL byte, as in UTF-16 without a byte-order mark";

/** Accepts a byte-order mark, any line endings, comments and trailing commas. */
export function parseConfigFile(
  path: string,
  bytes: Buffer,
  validate: ValidateFunction,
): ParsedConfigFile {
  const text = decode(bytes).replace(/\r\n?/g, "\n");
  const fail = (offset: number, problem: string, remedy: string): SliceError => {
    const line = text.slice(0, offset).split("\n").length;
    return new SliceError("BAD_CONFIG", `${path}, line ${line}: ${problem}`, remedy);
  };

  // A first pass records where each key is, and refuses duplicates: parse() would keep the last.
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
      if (text.includes("\0")) throw fail(text.indexOf("\0"), HAS_NUL, "save the file as UTF-8");
      const found = length > 0 ? quote(text.slice(offset, offset + length)) : "the end";
      throw fail(offset, `${describeJsonError(code)} at ${found}`, "correct the JSON there");
    },
  };
  jsonc.visit(text, visitor, options);

  const parsed: unknown = jsonc.parse(text, [], options);
  const value = parsed === undefined ? {} : parsed;
  const errorAt: ParsedConfigFile["errorAt"] = (key, problem, remedy) =>
    fail(offsets.get(key.join(".")) ?? 0, problem, remedy);
  const violation = validate(value) ? undefined : validate.errors?.[0];
  if (violation) throw errorAt(...explain(violation));
  return { value, errorAt };
}

/** Turns the parser's "CommaExpected" into "comma expected". */
export function describeJsonError(code: jsonc.ParseErrorCode): string {
  return jsonc
    .printParseErrorCode(code)
    .replace(/\B[A-Z]/g, " $&")
    .toLowerCase();
}

/** UTF-8, or UTF-16 if a byte-order mark says so: the Encoding Standard's "decode" algorithm. */
function decode(bytes: Buffer): string {
  // Loaded here, so that the hook does not pay for it on a host that has no configuration file.
  // eslint-disable-next-line @typescript-eslint/no-require-imports
  return (require("@exodus/bytes/encoding-lite.js") as typeof Encoding).legacyHookDecode(bytes);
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
