// Parses JSON, and edits one value in its text, for ConfigFile.
import * as jsonc from "jsonc-parser";
import { describeJsonError } from "../policy/config-syntax.js";
import { isTable, type KeyPath, type Syntax } from "./config-file.js";

const BOM = /^\ufeff/;

/** Strict JSON, as Docker reads it: a blank file and a byte order mark pass, comments do not. */
export const JSON_SYNTAX: Syntax = {
  parse(marked) {
    const text = marked.replace(BOM, "");
    if (text.trim() === "") return { table: {} };
    const errors: jsonc.ParseError[] = [];
    jsonc.parseTree(text, errors, { disallowComments: true });
    if (errors[0] !== undefined) {
      const line = text.slice(0, errors[0].offset).split("\n").length;
      return { line, problem: `not valid JSON (${describeJsonError(errors[0].error)})` };
    }
    const table: unknown = JSON.parse(text);
    return isTable(table) ? { table } : { line: 1, problem: "not a JSON object" };
  },
  set: edit,
  remove: (text, key) => edit(text, key, undefined),
};

function edit(marked: string, key: KeyPath, value: unknown): string {
  const mark = BOM.exec(marked)?.[0] ?? "";
  const text = marked.trim() === "" ? "{}\n" : marked.slice(mark.length);

  // jsonc-parser makes missing parents, but will not replace one that is null.
  const parent = key.slice(0, -1);
  const root = jsonc.parseTree(text);
  const isObject = root && jsonc.findNodeAtLocation(root, [...parent])?.type === "object";
  if (!isObject) return edit(marked, parent, { [key.at(-1) ?? ""]: value });

  const indent = /^[ \t]+(?=")/m.exec(text)?.[0] ?? "  ";
  const formattingOptions = { insertSpaces: !indent.includes("\t"), tabSize: indent.length };
  return mark + jsonc.applyEdits(text, jsonc.modify(text, [...key], value, { formattingOptions }));
}
