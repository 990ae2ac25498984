import fc from "fast-check";
import { spawnSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { isoTime } from "../../../hook/cli/report-columns.js";
import { GPUSLICE } from "../../support/paths.js";
import { scratchDir } from "../scratch.js";

const STORED = readFileSync(new URL("../formats/1/history.jsonl", import.meta.url), "utf8");
const FIRST = JSON.parse(STORED.split("\n")[0]);
const named = (names) =>
  names.map((name) => `${JSON.stringify({ ...FIRST, name, user: name })}\n`).join("");

function reporter(files) {
  const historyDir = scratchDir();
  const config = join(historyDir, "config.json");
  writeFileSync(config, JSON.stringify({ historyDir, stateDir: join(historyDir, "state") }));
  for (const [name, content] of Object.entries(files))
    writeFileSync(join(historyDir, name), content);
  const options = { encoding: "utf8", env: { TZ: "UTC" }, maxBuffer: 2 ** 24 };
  return (...args) => spawnSync(GPUSLICE, ["--config", config, "report", ...args], options);
}

test("each form marks what is self-reported", () => {
  const report = reporter({ "00000001.jsonl.gz": gzipSync(STORED) });
  const table = report().stdout;
  expect(table).toMatch(/^USER +SLICES +GIB-HOURS +PEAK\/LIMIT\* +GPU-HOURS\* +REFUSED ALLOCS\*/);
  expect(table).toMatch(/^alice +1 +140\.00 +25% +5\.00 +3 +30m0s +0 +0$/m);
  expect(table).toMatch(/^\* Self-reported/m);
  expect(report("--by", "slice").stdout).toMatch(
    /^41 +bob +0,1 .*2025-03-01 02:00 or later \(reboot\)$/m,
  );
  expect(report("--csv").stdout.split("\n").slice(0, 3)).toEqual([
    "user,slices,unobserved_ends,refused_requests,reserved_gib_hours,waited_seconds," +
      "self_reported_peak_percent,self_reported_gpu_hours,self_reported_refused_allocations",
    "alice,1,0,0,140,1800,25,5,3",
    "bob,1,1,1,6,0,,,",
  ]);
  expect(JSON.parse(report("--json", "--by", "slice").stdout).rows[0]).toMatchObject({
    limitBytes: 20 * 2 ** 30,
    selfReported: { peakBytes: 5 * 2 ** 30, gpuHours: 5, refusedAllocations: 3 },
  });
});

test("a name stays text in a spreadsheet and in a terminal", () => {
  const names = [
    "=1+1",
    "+1",
    "-1",
    "@SUM(A1)",
    " =1",
    "a;=1",
    'a,"b"',
    "\t=1",
    "a\n=1\x1b[2J\x9b",
  ];
  const report = reporter({ "00000001.jsonl": named(names) });
  const lines = report("--csv").stdout.trimEnd().split("\n").slice(1);
  expect(lines.map((line) => line.replace(",1,0,0,140,1800,25,5,3", ""))).toEqual([
    ...["'=1+1", "'+1", "'-1", "'@SUM(A1)", "' =1", "a;'=1", '"a,""b"""'],
    ...["\\x09=1", "a\\x0a=1\\x1b[2J\\x9b"],
  ]);
  for (const form of [[], ["--csv"], ["--json"]]) {
    expect(report("--by", "slice", ...form).stdout).toMatch(/^[ -~\n]*$/);
  }
  expect(JSON.parse(report("--json").stdout).rows.map(({ user }) => user)).toEqual(names);
});

test.each([0, 1000, 2001])("%i rows make one document", (count) => {
  const report = reporter({ "00000001.jsonl": named(Array.from({ length: count }, () => "a")) });
  expect(JSON.parse(report("--json", "--by", "slice").stdout).rows).toHaveLength(count);
  expect(report("--csv", "--by", "slice").stdout.trimEnd().split("\n")).toHaveLength(count + 1);
});

test("what cannot be read is named, and the rest is counted", () => {
  const { status, stdout, stderr } = reporter({
    "00000002.jsonl.gz": gzipSync(`${STORED}{"version":1}\n\0\0\n{"version":2}\n`),
    "00000003.jsonl.gz": "not gzip",
    "00000004.jsonl": named(["carol"]) + named(["torn"]).slice(0, 90),
  })("--json");
  const { rows, warnings } = JSON.parse(stdout);
  expect([status, ...rows.map(({ user }) => user)]).toEqual([0, "alice", "carol", "bob", null]);
  expect(warnings.join("\n")).toMatch(
    /have been removed.*\n.*2 damaged.*\n.*1 line.*later.*\n.*03\.jsonl\.gz/,
  );
  expect(stderr).toContain("2 damaged");
});

test.each([["--json --csv"], ["--by name"], ["--since 1d --since 2d"]])("%s is refused", (args) => {
  expect(reporter({})(...args.split(" "))).toMatchObject({ status: 2, stdout: "" });
});

test("times are written as toISOString() writes them", () => {
  const property = fc.property(
    fc.integer({ min: -1e13, max: 1e15 }),
    (ms) => isoTime(ms) === new Date(ms).toISOString(),
  );
  fc.assert(property, { seed: 1, numRuns: 5000 });
});

const SWAPPING = readFileSync(new URL("../formats/1/history-swap.jsonl", import.meta.url), "utf8");

test("swapping slices are billed by their limits, and add columns of their own", () => {
  const report = reporter({ "00000001.jsonl": STORED + SWAPPING });
  const table = report().stdout;
  expect(table).toMatch(
    /UNOBSERVED ENDS +SWAP GIB-HOURS +MOVES OUT\/IN\* +SWAP WAIT\* +RESIDENT\*/,
  );
  expect(table).toMatch(
    /^carol +3 +180\.00 .* 180\.00 +8\/6 +2m0s +1 GiB +14 GiB +256 MiB +15 GiB$/m,
  );
  expect(table).toMatch(/^alice .* 0( +-){7}$/m);

  const [headings, carol, alice] = report("--csv").stdout.split("\n");
  const columns = Object.fromEntries(
    headings.split(",").map((key, at) => [key, carol.split(",")[at]]),
  );
  expect(columns).toMatchObject({
    ...{ reserved_gib_hours: "180", swap_gib_hours: "180", swap_slices: "3" },
    ...{ self_reported_moves_out: "8", self_reported_swap_waited_seconds: "120" },
    self_reported_swapped_bytes: String(14 * 2 ** 30),
  });
  expect(alice).toBe("alice,1,0,0,140,1800,25,5,3,0,0,,,,,,,,");

  const { rows } = JSON.parse(report("--json", "--by=slice", "--since=2025-03-01T01:00Z").stdout);
  const swapOf = (wanted) => rows.find(({ name }) => name === wanted).swap;
  expect(swapOf("chat")).toMatchObject({
    gibHours: 30,
    selfReported: { movesOut: 4, movedBytes: 98 * 2 ** 30, waitedSeconds: 30, swappedBytes: 0 },
  });
  expect(swapOf("lost")).toEqual({ slices: 1, gibHours: 30, selfReported: null });
  expect(swapOf(FIRST.name)).toBeUndefined();
});

test("CSV keeps its columns to the end, and --swap asks for all of them", () => {
  const report = reporter({ "00000001.jsonl": named(Array(1000).fill("a")) + SWAPPING });
  const widthsOf = ({ stdout }) =>
    new Set(
      stdout
        .trimEnd()
        .split("\n")
        .map((line) => line.split(",").length),
    );
  const [plain, whole] = [report("--csv", "--by=slice"), report("--csv", "--by=slice", "--swap")];
  expect([widthsOf(plain), widthsOf(whole)]).toEqual([new Set([15]), new Set([25])]);
  expect([plain.stderr, whole.stderr]).toEqual([expect.stringContaining("add --swap"), ""]);
});
