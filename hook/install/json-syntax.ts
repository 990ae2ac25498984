// Parses JSON, and edits one value in its text, for ConfigFile.
import * as jsonc from "jsonc-parser";
import { describeJsonError } from "../policy/config-syntax.js";
import {
  isTable,
  type KeyPath,
  MAX_DEPTH,
  type RepeatedKey,
  type Syntax,
  TOO_DEEP,
} from "./config-file.js";

const BOM = /^\ufeff/;

/** Strict JSON, as Docker reads it: a blank file and a byte order mark pass, comments do not. */
export const JSON_SYNTAX: Syntax = {
  parse(marked) {
    const text = marked.replace(BOM, "");
    if (text.trim() === "") return { table: {} };
    const repeated: RepeatedKey[] = [];
    const keysOfOpenValues: Set<string>[] = [];
    let fault: { line: number; problem: string } | undefined;
    // Throwing is the only way to stop the parser, which recurses for each level.
    const stop = (line: number, problem: string): never => {
      fault = { line: line + 1, problem };
      throw new Error(problem);
    };
    const open = (_offset: number, _length: number, line: number): void => {
      if (keysOfOpenValues.push(new Set()) > MAX_DEPTH) stop(line, TOO_DEEP);
    };
    const close = (): void => void keysOfOpenValues.pop();
    const visitor: jsonc.JSONVisitor = {
      onObjectBegin: open,
      onArrayBegin: open,
      onObjectEnd: close,
      onArrayEnd: close,
      onObjectProperty(name, _offset, _length, line, _column, parents) {
        const keys = keysOfOpenValues.at(-1);
        if (keys?.has(name)) repeated.push({ key: [...parents(), name], line: line + 1 });
        keys?.add(name);
      },
      onError: (code, _offset, _length, line) =>
        stop(line, `not valid JSON (${describeJsonError(code)})`),
    };
    try {
      jsonc.visit(text, visitor, { disallowComments: true });
    } catch (error) {
      if (fault) return fault;
      throw error;
    }
    const table: unknown = JSON.parse(text);
    return isTable(table) ? { table, repeated } : { line: 1, problem: "not a JSON object" };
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
