import { afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import { GIB } from "../../../hook/base/units.js";
import { describeSwapping, swapFactsOf } from "../../../hook/cli/swap-listing.js";
import { columnsToFit, drawScreen } from "../../../hook/cli/top-screen.js";
import { gpuSwapStatusOf, idleSecondsOf, swapStatusOf } from "../../../hook/slices/swap/status.js";

const NOW_MS = Date.parse("2025-03-01T12:00Z");
const nsAgo = (seconds: number) => (NOW_MS - seconds * 1000) * 1e6;
beforeEach(() => void vi.useFakeTimers({ now: NOW_MS, toFake: ["Date"] }));
afterEach(() => void vi.useRealTimers());

const RECORD = {
  state: "active",
  createdAt: "2025-03-01T11:00Z",
  limiterFeatures: ["swap"],
  swap: { allowances: { "GPU-0": GIB } },
  gpus: [{ uuid: "GPU-0", memoryBytes: 8 * GIB }],
};
const MEMORY = { residentBytes: 2 * GIB, unmovableBytes: GIB / 2, swappedBytes: 4 * GIB };
const USAGE = {
  any: {},
  gpus: [MEMORY],
  hostBytes: 5 * GIB,
  waitedSeconds: 90,
  out: { moves: 3, bytes: 12 * GIB, seconds: 1.5 },
  in: { moves: 2, bytes: 8 * GIB, seconds: 0.5 },
};
const WAITING = { ...USAGE, any: { waiting: true }, waitingSinceNs: nsAgo(7), agentSeenNs: 0 };

function statusOf(usage, { record = {}, ...rest }: any = {}): any {
  const slice = { ...RECORD, ...record };
  const use = { uuid: "GPU-0", index: 0, usedBytes: 6 * GIB, limitBytes: 8 * GIB, refusals: 0 };
  const compute = { utilizationPercent: 0, computePercent: null };
  return {
    ...{ name: "chat", priority: "normal", fault: null, isUsageReadable: usage !== undefined },
    swap: swapStatusOf(slice, usage),
    gpus: [{ ...use, ...compute, swap: gpuSwapStatusOf(slice, usage, 0) }],
    idleSeconds: 0,
    ...rest,
  };
}

function top(slice) {
  const card = { uuid: "GPU-0", index: 0, name: "H100", usableBytes: 80 * GIB, usedBytes: 0 };
  const gpus = [{ ...card, availableBytes: 0, utilizationPercent: 0, outside: [] }];
  const snapshot: any = { gpus, failures: [], slices: [slice] };
  return drawScreen(snapshot, { columns: columnsToFit(snapshot), isUnicode: false }).slice(2);
}

test.each([
  ["resident", { ...USAGE, gpus: [{ swappedBytes: 0 }] }, {}],
  ["swapped", USAGE, {}],
  ["waiting", WAITING, {}],
  ["moving-in", { ...USAGE, any: { waiting: true, movingIn: true } }, {}],
  ["moving-out", { ...USAGE, any: { movingOut: true } }, {}],
  ["from-host", { ...USAGE, any: { waiting: true, fromHost: true } }, {}],
  ["suspended", WAITING, { state: "suspended" }],
  ["unknown", undefined, {}],
])("a slice can be %s", (state, usage, record) => {
  expect(statusOf(usage, { record }).swap.state).toBe(state);
});

test("ps has a table of the swapping slices, and none without them", () => {
  expect(
    describeSwapping([statusOf(USAGE)])
      .join("\n")
      .split("\n"),
  ).toEqual([
    "",
    "SWAPPING  GPU  STATE    RESIDENT  SWAPPED  UNMOVABLE  HOST RAM  MOVES OUT/IN  WAITED",
    "chat      0    swapped  2 GiB     4 GiB    512 MiB    5 GiB     3/2           1m30s",
  ]);
  expect(describeSwapping([statusOf(USAGE, { record: { swap: undefined } })])).toEqual([]);
  expect(describeSwapping([statusOf(undefined)])[1]).toMatch(/chat +0 +unknown( +\?){6}$/);
});

test("a wait and a failure are explained, with other slices' names as plain text", () => {
  const record = { swap: { ...RECORD.swap, reason: { cause: "stuck", name: "a\x1b[2J" } } };
  const slice = statusOf(
    { ...WAITING, agentSeenNs: nsAgo(0), problem: "driver-failed" },
    { record },
  );
  const wait = 'waiting for room: slice "a\\x1b[2J" does not move out (7s so far)';
  expect(describeSwapping([slice]).slice(2)).toEqual([
    `chat: ${wait}`,
    expect.stringMatching(/^chat: cannot be moved: a driver call failed.*; see `dmesg`/),
  ]);
  expect(top(slice)[2]).toBe(`    ${wait}`);
  const slow = statusOf({ ...WAITING, any: { waiting: true, fromHost: true } });
  expect(swapFactsOf(slow).slice(0, 2)).toEqual([
    ["swap", "from-host"],
    ["", expect.stringMatching(/^running from host RAM: the agent is not running/)],
  ]);
});

describe.each([
  ["moving", "other slices are moving out"],
  ["turn", "other slices are having their turn"],
  ["priority", 'slice "other" has a higher priority'],
  ["stuck", 'slice "other" does not move out'],
  ["full", "it does not fit beside the memory that cannot move"],
])("the stored reason %s", (cause, text) => {
  const record = { swap: { ...RECORD.swap, reason: { cause, name: "other" } } };
  const reasonAfter = (seconds, fromHost) => {
    const times = { waitingSinceNs: nsAgo(100), agentSeenNs: nsAgo(seconds) };
    const usage = { ...USAGE, ...times, any: { waiting: true, fromHost } };
    return statusOf(usage, { record }).swap.reason;
  };
  const GONE = "the agent is not running, or cannot read the driver";

  test.each([
    [false, "waiting for room"],
    [true, "running from host RAM"],
  ])("is shown only while the agent runs (from host RAM: %s)", (fromHost, what) => {
    expect(reasonAfter(0, fromHost)).toBe(`${what}: ${text}`);
    expect(reasonAfter(10, fromHost)).toBe(`${what}: ${GONE}`);
  });
});

test("top draws the swapped part of the bar, and gives the figures below it", () => {
  const [row, detail] = top(statusOf(USAGE, { idleSeconds: 125.9 }));
  expect(row).toMatch(/^ {2}chat +#{3}-{6}\.{3} +6\.0 \/ 8\.0 GiB .* idle 2m5s$/);
  expect(detail).toBe(
    "    swapped: 2.0 GiB resident (0.5 unmovable), 4.0 swapped; moves 3/2, waited 1m30s; 5.0 GiB RAM",
  );
});

test("top has room for the idle time beside another note", () => {
  const slice = statusOf(USAGE, { idleSeconds: 3599 });
  slice.gpus[0].yieldedSeconds = 3599;
  expect(top(slice)[0]).toMatch(/% {2}yielded 59m59s, idle 59m59s$/);
});

test.each([
  ["from its last work", {}, nsAgo(12), undefined, 12],
  ["from its start, if it has had none", {}, 0, undefined, 3600],
  ["from its admission, if it had to wait", { admittedAt: "2025-03-01T11:59Z" }, 0, undefined, 60],
  ["not while its work waits for room", {}, nsAgo(12), WAITING, 0],
  ["not under an earlier limiter", { limiterFeatures: ["priority"] }, 0, undefined, null],
  ["not in the queue", { state: "waiting" }, 0, undefined, null],
  ["not without a usage file", {}, undefined, undefined, null],
])("a slice's idle time counts %s", (_, record, activeNs, usage: any, seconds) => {
  expect(idleSecondsOf({ ...RECORD, ...record } as any, activeNs, usage)).toBe(seconds);
});
