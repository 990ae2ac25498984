import { spawnSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { DEFAULT_CONFIG, parseConfig } from "../../../hook/policy/config.js";
import { GPUSLICE } from "../../support/paths.js";
import { scratchDir } from "../scratch.js";

function show(text) {
  const file = join(scratchDir(), "config.json");
  writeFileSync(file, text);
  return spawnSync(GPUSLICE, ["config", "show", "--config", file], { encoding: "utf8" });
}

const parse = (text) => parseConfig("config.json", Buffer.from(text));

test("the defaults that it shows are all those in force", () => {
  const { stdout } = show("");
  expect(parse(stdout)).toMatchObject(DEFAULT_CONFIG);
  const unshown = Object.keys(DEFAULT_CONFIG).filter((key) => !(key in JSON.parse(stdout)));
  expect(unshown.sort()).toEqual(["default", "historyBytes", "maximum"]); // empty, or historySize
});

test("what it prints reads back with the same effect", () => {
  const text = `{ // mine
    "quotas": { "*": { "slices": 4 }, "@lab": { "memory": "320g" } }, "historySize": "1g",
    "default": { "memory": "25%", "wait": false }, "overcommit": { "compute": 2 }, "readEnvironment": false, }`;
  const { stdout } = show(text);
  expect(JSON.parse(stdout)).toMatchObject({
    overcommit: { memory: 1, compute: 2 },
    guard: "kill",
  });
  expect(parse(stdout)).toEqual({ ...parse(text), slurm: { compute: "weight" } });
  expect(show(stdout).stdout).toBe(stdout);
});

test("a broken file is refused, with its line", () => {
  const stderr = expect.stringMatching(/line 2: historySize is a percentage/);
  expect(show('{\n"historySize": "5%" }')).toMatchObject({ status: 2, stdout: "", stderr });
});
