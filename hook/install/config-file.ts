// Edits another program's JSON or TOML configuration in memory, keeping its comments and layout.
import { isDeepStrictEqual } from "node:util";
import { SliceError } from "../base/errors.js";
import { escapeControls, quote } from "../base/text.js";
import { MIB } from "../base/units.js";
import type { Host, Plan } from "./installer.js";

export type KeyPath = readonly string[];
export type Table = Readonly<Record<string, unknown>>;

const MAX_BYTES = MIB;
export const MAX_DEPTH = 64;
export const TOO_DEEP = `nested more than ${MAX_DEPTH} levels deep`;

/** A key that a table has twice, which JSON allows, and the line of its second use. */
export type RepeatedKey = Readonly<{ key: readonly unknown[]; line: number }>;

type Parsed =
  | Readonly<{ table: Table; repeated?: readonly RepeatedKey[] }>
  | Readonly<{ line?: number; problem: string }>;

/** How to read one kind of file, and to change one value in its text and nothing else. */
export type Syntax = Readonly<{
  parse: (text: string) => Parsed;
  set: (text: string, key: KeyPath, value: unknown) => string;
  remove: (text: string, key: KeyPath) => string;
}>;

export function invalidFile(problem: string): SliceError {
  return new SliceError("BAD_CONFIG", problem, "fix the file and try again; nothing was changed");
}

export function isTable(value: unknown): value is Table {
  return (
    typeof value === "object" && value !== null && !Array.isArray(value) && !(value instanceof Date)
  );
}

export function isUnder(key: readonly unknown[], parent: readonly unknown[]): boolean {
  return parent.every((part, index) => key[index] === part);
}

/** Every value that is not a table, with its whole key. */
export function leaves(value: unknown, key: KeyPath = []): [KeyPath, unknown][] {
  if (!isTable(value)) return value === undefined ? [] : [[key, value]];
  return Object.entries(value).flatMap(([name, inner]) => leaves(inner, [...key, name]));
}

export class ConfigFile {
  readonly path: string;
  /** The text on disk, which is empty if there is no such file. */
  readonly original: string;
  readonly #syntax: Syntax;
  readonly #repeated: readonly RepeatedKey[];
  #text: string;
  #table: Table;

  /** `text` is undefined if there is no such file yet. */
  constructor(path: string, syntax: Syntax, text: string | undefined) {
    this.path = path;
    this.#syntax = syntax;
    this.original = text ?? "";
    this.#text = text ?? "";
    const parsed = syntax.parse(this.#text);
    if ("problem" in parsed) {
      const place = parsed.line === undefined ? path : `${path}, line ${parsed.line}`;
      throw invalidFile(`${place}: ${escapeControls(parsed.problem)}`);
    }
    this.#repeated = parsed.repeated ?? [];
    this.#table = parsed.table;
  }

  static read(host: Host, path: string, syntax: Syntax): ConfigFile {
    return new ConfigFile(path, syntax, host.readText(path, MAX_BYTES));
  }

  /** One of the files in oci-config/engines. */
  static fragment(host: Host, name: string, syntax: Syntax): ConfigFile {
    return new ConfigFile(name, syntax, host.asset(`oci-config/engines/${name}`).toString());
  }

  get text(): string {
    return this.#text;
  }

  get isChanged(): boolean {
    return this.#text !== this.original;
  }

  get(key: KeyPath): unknown {
    return key.reduce<unknown>((at, name) => (isTable(at) ? at[name] : undefined), this.#table);
  }

  /** A string that is empty counts as absent, as it does for the engines. */
  string(key: KeyPath): string | undefined {
    const value = this.get(key) ?? "";
    if (typeof value !== "string") throw this.#wrongType(key, "a string");
    return value === "" ? undefined : value;
  }

  strings(key: KeyPath): string[] | undefined {
    const value = this.get(key) ?? undefined;
    if (value === undefined) return undefined;
    if (Array.isArray(value) && value.every((item) => typeof item === "string")) return value;
    throw this.#wrongType(key, "a list of strings");
  }

  names(key: KeyPath): string[] {
    const value = this.get(key) ?? {};
    if (!isTable(value)) throw this.#wrongType(key, "a table");
    return Object.keys(value);
  }

  /** A table is merged into what is there. Undefined removes the key. */
  set(key: KeyPath, value: unknown): void {
    const twice = this.#repeated.find((each) => isUnder(key, each.key) || isUnder(each.key, key));
    if (twice !== undefined) {
      const problem = `${this.path}, line ${twice.line}: ${quote(twice.key.join("."))} is set twice`;
      throw new SliceError("BAD_CONFIG", problem, "keep one and try again; nothing was changed");
    }
    if (value === undefined && this.get(key) !== undefined) {
      this.#accept(this.#syntax.remove(this.#text, key), key, undefined);
    }
    for (const [leaf, wanted] of leaves(value, key)) {
      if (isDeepStrictEqual(this.get(leaf), wanted)) continue;
      this.#accept(this.#syntax.set(this.#text, leaf, wanted), leaf, wanted);
    }
  }

  /** The change to the file and the notes that go with it, or nothing if it is unchanged. */
  plan(...notes: string[]): Plan {
    if (!this.isChanged) return [];
    return [{ path: this.path, content: this.#text, backup: true }, ...notes];
  }

  /** Keeps the edited text only if it parses to the old values plus this one change. */
  #accept(text: string, key: KeyPath, value: unknown): void {
    const byKey = (list: [KeyPath, unknown][]): Map<string, unknown> =>
      new Map(list.map(([leaf, held]) => [JSON.stringify(leaf), held]));
    const others = leaves(this.#table).filter(
      ([leaf, held]) => !isUnder(leaf, key) && !(held === null && isUnder(key, leaf)),
    );
    const parsed = this.#syntax.parse(text);
    const wanted = byKey([...others, ...leaves(value, key)]);
    if ("problem" in parsed || !isDeepStrictEqual(byKey(leaves(parsed.table)), wanted)) {
      throw new SliceError(
        "BAD_CONFIG",
        `${this.path}: cannot change ${escapeControls(key.join("."))} without changing something else`,
        "write its table out in the ordinary form, once, and try again; nothing was changed",
      );
    }
    this.#text = text;
    this.#table = parsed.table;
  }

  #wrongType(key: KeyPath, kind: string): SliceError {
    return invalidFile(`${this.path}: ${escapeControls(key.join("."))} is not ${kind}`);
  }
}
