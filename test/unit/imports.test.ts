import { describe, expect, test } from "vitest";
import { checkC, checkTypeScript, readSources } from "../support/imports.js";
import { ROOT } from "../support/paths.js";

describe("TypeScript", () => {
  const tree = readSources(ROOT, "hook");

  test("imports point down the layers, with no cycle", () => {
    expect(checkTypeScript(tree)).toEqual([]);
  });

  test.each([
    'import { a } from "../cli/table.js";',
    'import type { A } from "../cli/table.js";',
    'export * from "../cli/table.js";',
    'await import("../cli/table.js");',
    'type A = import("../cli/table.js").A;',
  ])("an upward import is caught: %s", (text) => {
    expect(checkTypeScript({ ...tree, "hook/store/planted.ts": text })).toContain(
      "hook/store/planted.ts may not use hook/cli/table.ts",
    );
  });

  test.each([
    ["node:fs", "node:fs"],
    ["fs/promises", "fs/promises"],
    ["../linux/files.js", "hook/linux/files.ts"],
  ])("policy/ may not import %s", (specifier, name) => {
    const planted = { "hook/policy/planted.ts": `import * as a from "${specifier}";` };
    expect(checkTypeScript(planted)).toEqual([`hook/policy/planted.ts may not use ${name}`]);
  });

  test("a cycle inside a layer is caught, even through a type", () => {
    const planted = {
      "hook/store/a.ts": 'import { b } from "./b.js";',
      "hook/store/b.ts": 'import { c } from "./c.js";',
      "hook/store/c.ts": 'import type { A } from "./a.js";',
    };
    expect(checkTypeScript({ ...tree, ...planted })).toContain(
      "cycle: hook/store/a -> hook/store/b -> hook/store/c -> hook/store/a",
    );
  });

  test("a new folder has to be given a layer", () => {
    expect(checkTypeScript({ "hook/new/a.ts": "" })).toEqual(["hook/new/a.ts is in no layer"]);
  });
});

describe("C", () => {
  const tree = readSources(ROOT, "native");

  test("includes point down the layers, with no cycle", () => {
    expect(checkC(tree)).toEqual([]);
  });

  test.each([
    ["limiter/rm", "limiter/memory"],
    ["limiter/memory", "limiter/throttle"],
    ["limiter/throttle", "limiter/memory"],
    ["limiter/throttle", "limiter/interpose"],
    ["nvml", "limiter/rm"],
    ["slurm", "wrapper"],
    ["nolibc", "shm"],
  ])("%s may not include %s", (from, to) => {
    const planted = { [`native/${from}/a.c`]: `#include "${to}/b.h"`, [`native/${to}/b.h`]: "" };
    expect(checkC({ ...tree, ...planted })).toContain(
      `native/${from}/a.c may not use native/${to}/b.h`,
    );
  });

  test("a cycle is caught when each .c file includes the other's header", () => {
    const planted = {
      "native/shm/a.c": '#include "shm/a.h"\n#include "shm/b.h"',
      "native/shm/b.c": '#include "b.h"\n#include "a.h"',
      "native/shm/a.h": "",
      "native/shm/b.h": "",
    };
    expect(checkC(planted)).toEqual(["cycle: native/shm/a -> native/shm/b -> native/shm/a"]);
  });
});
