import { execFileSync } from "node:child_process";
import { expect, test } from "vitest";
import { wrap } from "../../packaging/help-wrap.js";
import { GPUSLICE } from "../support/paths.js";

test("--help breaks its lines between words", () => {
  const help = execFileSync(GPUSLICE, ["--help"], { encoding: "utf8" });
  expect(help).toMatch(/bypass\s+the\s+limiter/);
  expect(Math.max(...help.split("\n").map(({ length }) => length))).toBeLessThanOrEqual(100);
});

test("only a word that is longer than a line is broken", () => {
  expect(wrap("one two three\n\n  as is\nunbreakable", 7)).toBe(
    "one two\nthree\n\n  as is\nunbreak\nable",
  );
});
