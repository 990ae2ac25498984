// The man page that the packages hold, as `man` shows it.
import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { gunzipSync } from "node:zlib";
import { beforeAll, expect, test } from "vitest";
import { DEFAULT_CONFIG } from "../../hook/policy/config.js";
import { SETTINGS } from "../../hook/policy/request/request.js";
import { SLICE_SETTINGS } from "../../hook/policy/request/slice-settings.js";
import schema from "../../oci-config/config.schema.json";
import { configKeys } from "../../packaging/config-keys.js";
import { packedFiles } from "../../packaging/stage.js";
import { describeWith, program, ROOT } from "../support/index.js";
import { PUBLIC_COMMANDS } from "./commands.js";

describeWith([program("man")], "the man page", () => {
  let shown: { stdout: string; stderr: string };
  /** The text below a heading, up to the next one that is indented no further. */
  const below = (heading: string, indent = 0) =>
    new RegExp(`^ {${indent}}${heading}\\n((?: {${indent + 1}}.*\\n|\\n)+)`, "m").exec(
      shown.stdout,
    )?.[1];
  const section = (command: string) => below(`gpuslice ${command}(?: [<[].*)?`, 3);

  beforeAll(() => {
    const { content } = packedFiles("/usr").find(({ path }) => path.endsWith("gpuslice.1.gz"));
    shown = spawnSync("man", ["--warnings", "--local-file", "-"], {
      input: gunzipSync(content),
      env: { ...process.env, MANWIDTH: "400", LC_ALL: "C" },
      encoding: "utf8",
    });
  });

  test("formats with no warning, and no Markdown is left", () => {
    expect(shown.stderr).toBe("");
    expect(below("ANNOTATIONS") + below("CONFIGURATION")).not.toMatch(/`|\]\(|\||see below/i);
  });

  test("has every command", () => {
    expect(PUBLIC_COMMANDS).toEqual(expect.arrayContaining(["quota", "suspend"]));
    expect(PUBLIC_COMMANDS.filter((command) => !section(command))).toEqual([]);
  });

  test.each([
    ["run", ["--swap", "--priority", "--wait", "--gpus", "--user"]],
    ["update", ["--priority", "--keep"]],
    ["suspend", ["free its GPU memory"]],
    ["resume", ["back to the GPU"]],
    ["doctor", ["--swap"]],
    ["ps", ["--filter", "swap"]],
    ["report", ["--by", "--since", "--csv"]],
    ["agent", ["stop programs that bypass the limiter"]],
  ])("describes %s", (command, phrases) => {
    for (const phrase of phrases) expect(section(command)).toContain(phrase);
  });

  test("names the default directories, and the exit statuses of run", () => {
    for (const key of ["stateDir", "historyDir", "logFile"] as const)
      expect(below("FILES")).toContain(DEFAULT_CONFIG[key]);
    expect(below("EXIT STATUS")).toMatch(/run ends as its command does, or with 126 .* 127/);
  });

  test("has every annotation", () => {
    for (const setting of [...SETTINGS, ...SLICE_SETTINGS])
      expect(below("ANNOTATIONS")).toMatch(new RegExp(`^ +gpuslice\\.${setting}\\b`, "m"));
    expect(below("ANNOTATIONS")).toContain("gpuslice.swap, GPUSLICE_SWAP");
  });

  test("has every key of the configuration", () => {
    const terms = below("CONFIGURATION").match(/(?<=^ {7})\S+/gm);
    const outer = Object.keys(schema.properties).filter((key) => key !== "$schema");
    const inner = ["default.swap", "maximum.priority", "quotas.NAME.slices", "swap.idleAfter"];
    expect(terms).toEqual(expect.arrayContaining([...outer, ...inner]));
    expect(below("CONFIGURATION")).toContain('[choices: "pack", "spread"] [default: "pack"]');
  });
});

test("the manual's table of settings and the schema have the same keys", () => {
  const page = readFileSync(join(ROOT, "docs/config.md"), "utf8");
  const rows = new Map(Array.from(page.matchAll(/^\| `([\w.]+)` (.*)/gm), (m) => [m[1], m[2]]));
  const keys = configKeys().map(({ key }) => key);
  const isListed = (key: string) =>
    [...rows.keys()].some((row) => `${row}.`.startsWith(`${key}.`)) ||
    rows.get(key.split(".")[0])?.includes(`\`${key.split(".").at(-1)}\``);
  expect(keys.filter((key) => !isListed(key))).toEqual([]);
  expect(keys).toEqual(expect.arrayContaining([...rows.keys()]));
});
