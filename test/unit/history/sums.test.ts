import fc from "fast-check";
import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { addEarlierLimit, MAX_EARLIER_LIMITS } from "../../../hook/policy/history/entry.js";
import { parsePeriod } from "../../../hook/policy/history/period.js";
import { reportByGpu, reportByUser } from "../../../hook/policy/history/report.js";
import { parseLines } from "../../../hook/store/history/lines.js";

const [GiB, HOUR] = [2 ** 30, 3_600_000];
const ALL = { sinceMs: -Infinity, untilMs: Infinity };
const MARCH = Date.parse("2025-03-01T00:00Z");
const stored = parseLines(
  readFileSync(new URL("../formats/1/history.jsonl", import.meta.url), "utf8"),
);

test("format 1 adds up by user", () => {
  const none = { unobservedEnds: 1, selfReported: null, slices: 1 };
  expect(reportByUser(stored, ALL)).toEqual([
    {
      ...{ user: "alice", slices: 1, unobservedEnds: 0, refusedRequests: 0, waitedSeconds: 1800 },
      reservedGibHours: 20 * 4 + 10 * 6,
      selfReported: { peakPercent: 25, gpuHours: 5, refusedAllocations: 3 },
    },
    { ...none, user: "bob", reservedGibHours: 6, refusedRequests: 1, waitedSeconds: 0 },
    { ...none, user: null, reservedGibHours: 0, refusedRequests: 0, waitedSeconds: 600 },
  ]);
});

test("format 1 adds up by GPU", () => {
  expect(reportByGpu(stored, ALL)).toMatchObject([
    { gpu: 0, uuid: "GPU-a", slices: 2, reservedGibHours: 142 },
    { gpu: 1, uuid: "GPU-b", slices: 1, reservedGibHours: 4 },
    { gpu: null, slices: 1, refusedRequests: 1, waitedSeconds: 600 },
  ]);
});

test("a period clips each limit, and leaves out what ended before it", () => {
  const period = { sinceMs: MARCH + 3.5 * HOUR, untilMs: MARCH + 5.5 * HOUR };
  expect(reportByUser(stored, period)).toMatchObject([
    { user: "alice", reservedGibHours: 30, waitedSeconds: 0, selfReported: { gpuHours: 1 } },
  ]);
});

test("adjacent periods add up to the whole", () => {
  const sum = (period, figure) =>
    reportByUser(stored, period).reduce((total, row) => total + figure(row), 0);
  const property = fc.property(fc.integer({ min: -2, max: 70 }), (tens) => {
    const cut = MARCH + tens * 600_000;
    for (const figure of [
      (row) => row.reservedGibHours,
      (row) => row.waitedSeconds,
      (row) => row.refusedRequests,
      (row) => row.selfReported?.gpuHours ?? 0,
    ]) {
      const parts = sum({ ...ALL, untilMs: cut }, figure) + sum({ ...ALL, sinceMs: cut }, figure);
      expect(parts).toBeCloseTo(sum(ALL, figure), 4);
    }
  });
  fc.assert(property, { seed: 1, numRuns: 300 });
});

test("any number of resizes takes bounded room, and keeps the total", () => {
  const resize = fc.tuple(fc.integer({ min: 1, max: 100 }), fc.integer({ min: 1, max: 80 }));
  const property = fc.property(fc.array(resize, { minLength: 100, maxLength: 300 }), (steps) => {
    let [earlierLimits, endMs, wanted] = [[], 0, 0];
    for (const [hours, gib] of steps) {
      earlierLimits = addEarlierLimit(earlierLimits, [(endMs += hours * HOUR), gib * GiB], 0);
      wanted += hours * gib;
    }
    const gpus = [{ uuid: "GPU-a", index: 0, limitBytes: 0, earlierLimits }];
    const [row] = reportByUser([{ ...stored[0], createdMs: 0, startMs: 0, endMs, gpus }], ALL);
    expect(earlierLimits).toHaveLength(MAX_EARLIER_LIMITS);
    expect(row.reservedGibHours).toBeCloseTo(wanted, 3);
  });
  fc.assert(property, { seed: 1, numRuns: 20 });
});

const NOW = MARCH + 2400 * HOUR;

test.each([
  ["30d", NOW - 720 * HOUR],
  ["12h", NOW - 12 * HOUR],
  ["2w", NOW - 336 * HOUR],
  ["1h30m", NOW - 1.5 * HOUR],
  ["3 days ago", NOW - 72 * HOUR],
  ["2025-03-02", new Date(2025, 2, 2).getTime()],
  ["2025/3/2", new Date(2025, 2, 2).getTime()],
  ["2025-03", new Date(2025, 2, 1).getTime()],
  ["2025-03-02 8:30", new Date(2025, 2, 2, 8, 30).getTime()],
  ["2025-03-01T02:00:00+02:00", MARCH],
  ["2025-03-01T00:00:00.000Z", MARCH],
])("--since %s", (since, sinceMs) => {
  expect(parsePeriod({ since }, NOW)).toEqual({ sinceMs, untilMs: Infinity });
});

test.each([
  [{ since: "30" }, "has no unit"],
  [{ since: "01/02/2025" }, "the day or the month first"],
  [{ since: "2025-02-30" }, "not in the calendar"],
  [{ since: "2025-13-01" }, "not in the calendar"],
  [{ since: "soon" }, "such as 30d"],
  [{ since: "2030-01-01" }, "not before the present"],
  [{ since: "1d", until: "2d" }, "not before --until"],
])("%j is refused", (options, words) => {
  expect(() => parsePeriod(options, NOW)).toThrow(words);
});
