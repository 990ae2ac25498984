import { spawnSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { toJson } from "../../../hook/base/text.js";
import { GPUSLICE } from "../../support/index.js";
import { scratchDir } from "../scratch.js";

const config = join(scratchDir(afterAll), "config.json");
writeFileSync(config, JSON.stringify({ logFile: "/dev/null" }));

const gpuslice = (args: string, input = "") =>
  spawnSync(GPUSLICE, ["--config", config, ...args.split(" ")], { input, encoding: "utf8" });

test("check prints how a request is read", () => {
  const request = "check --annotation gpuslice.memory=0=1.5g --env GPUSLICE_COMPUTE=0.3";
  expect(JSON.parse(gpuslice(`${request} --json`).stdout)).toEqual({
    compute: { percent: 30 },
    gpus: { 0: { memory: { bytes: 1610612736 } } },
  });
  expect(gpuslice(request).stdout).toMatch(/at most 30%.*\nmemory +1\.5 GiB of GPU 0\n/);
  expect(gpuslice("check --json").stdout).toBe("{}\n");
});

test.each([
  ["check --annotation gpuslice.memory=8", /no unit/],
  ["check --annotation gpuslice.memory", /write KEY=VALUE/],
  ["check --jsn", /Unknown argument: jsn/],
  ["check --no-env", /there is no --no-env/],
  ["update a --no-compute", /there is no --no-compute/],
  ["ps --config other.json", /--config is given more than once/],
  ["install docker --dry-run --prefix ", /--prefix is empty/],
  ["install docker --dry-run --file ", /--file is empty/],
  [
    "install docker --dry-run --config /nonexistent",
    /cannot read the configuration in \/nonexistent/,
  ],
  ["chek", /try check/],
  ["hook poststart", /Choices: "prestart", "poststop"/],
  ["run --memory 1g true", /has to follow --/],
  ["run -- true", /no limit was given/],
  ["run --memory 1 -- true", /--memory="1" has no unit/],
])("%s exits with 2", (args, message) => {
  const { status, stdout, stderr } = gpuslice(args);
  expect([status, stdout]).toEqual([2, ""]);
  expect(stderr).toMatch(message);
});

test.each([
  ["nothing", "", /standard input/],
  ["no id", '{"bundle":"/"}', /required property 'id'/],
  ["no PID", '{"id":"a","bundle":"/"}', /has no PID/],
  ["no bundle", '{"id":"a","pid":1,"bundle":"/nonexistent"}', /nonexistent\/config\.json/],
  ["too much", " ".repeat(129 << 20), /larger than 128 MiB/],
])("the hook refuses a state with %s", (_, input, message) => {
  const { status, stderr } = gpuslice("hook prestart", input);
  expect(status).toBe(2);
  expect(stderr).toMatch(message);
});

test("a state directory that cannot be listed is named, with the setting", () => {
  const settings = `${config}.other`;
  writeFileSync(settings, JSON.stringify({ stateDir: config }));
  const { status, stderr } = spawnSync(GPUSLICE, ["--config", settings, "ps"], {
    encoding: "utf8",
  });
  expect(status).toBe(1);
  expect(stderr).toMatch(/cannot list the slices in .*; stateDir/);
});

test("JSON output has no control characters, and reads back unchanged", () => {
  const name = "a\x1b[31m\x9b\u202e\n\u2028é";
  expect(toJson({ name })).toMatch(/^[ -~\né]*$/);
  expect(JSON.parse(toJson({ name }))).toEqual({ name });
});
