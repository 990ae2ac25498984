// What every container's start, and every program's start in a slice, has to load.
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "../support/paths.js";

test("the hook requires only modules of Node's that are quick to load", () => {
  const bundle = readFileSync(join(ROOT, "build/executable/main-hook.js"), "utf8");
  const modules = new Set(bundle.match(/(?<=\brequire\("(node:)?)\w+(?="\))/g));
  expect([...modules].sort()).toEqual(["buffer", "fs", "path", "sea", "util"]);
});

test("the limiter's variables take less than a page", () => {
  const limiter = join(ROOT, "build/native/libgpuslice.so");
  const sections = execFileSync("size", ["-A", limiter], { encoding: "utf8" });
  expect(Number(/^\.bss +(\d+)/m.exec(sections)?.[1])).toBeLessThan(4096);
});
