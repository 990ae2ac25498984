import { expect, test } from "vitest";
import { matchingPaths } from "../../../hook/install/patterns.js";

const NAMES = [".a.toml", "!a", "1.toml", "a(1).toml", "a+b.toml", "a.toml", "a|b", "{a,b}"];
const host = { list: (path) => ({ "/": ["d", "e"], "/d": NAMES })[path] ?? [] };

test.each([
  ["/d/*.toml", [".a.toml", "1.toml", "a(1).toml", "a+b.toml", "a.toml"]],
  ["/*/?.toml", ["1.toml", "a.toml"]],
  ["/d/[0-9].toml", ["1.toml"]],
  ["/d/[!0-9].toml", ["a.toml"]],
  ["/d/[^0-9].toml", ["a.toml"]],
  ["/d/a(1)*", ["a(1).toml"]],
  ["/d/a+b*", ["a+b.toml"]],
  ["/d/a|*", ["a|b"]],
  ["/d/!a", ["!a"]],
  ["/d/{a,b}", ["{a,b}"]],
  ["/d/missing", []],
  ["/", []],
])("%s matches as in glob(7)", (pattern, names) => {
  expect(matchingPaths(host, pattern)).toEqual(names.map((name) => `/d/${name}`));
});
