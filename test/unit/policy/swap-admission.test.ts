import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { SliceError } from "../../../hook/base/errors.js";
import { GIB } from "../../../hook/base/units.js";
import { roomOn } from "../../../hook/policy/admission.js";
import { DEFAULT_CONFIG } from "../../../hook/policy/config.js";
import { checkChange, needsSlice } from "../../../hook/policy/decide.js";
import { readRequest } from "../../../hook/policy/request/sources.js";
import { pinningDeviceAt } from "../../../hook/policy/swap-support.js";
import { card, cards, indexesOf, Model } from "./sharing-model.js";

const swapping = (gib, more = {}) => ({ swap: true, memory: `${gib}g`, ...more });
const reserving = (gib, more = {}) => ({ memory: `${gib}g`, ...more });
const hostMemory = (gib) => ({
  swap: { ...DEFAULT_CONFIG.swap, hostMemory: { bytes: gib * GIB } },
});
const AUTO = { gpus: "auto" };

function resize(model, slice, gib, facts = {}) {
  const wanted = slice.gpus.map((grant) => ({ ...grant, memoryBytes: gib && gib * GIB }));
  checkChange(slice, wanted, model.host(), facts);
  slice.gpus = wanted;
}

describe("a swapping slice", () => {
  test("reserves its cap but no memory, and counts its limit in quotas while suspended", () => {
    const model = new Model(cards(1), { quotas: { "*": { memoryBytes: 150 * GIB } } });
    model.start(swapping(70, { compute: 60 })).state = "suspended";
    expect(model.start(swapping(70)).swap).toMatchObject({ timeoutMs: 30_000 });
    expect(roomOn(model.cards[0], model.slices, model.policy).reserved).toEqual({
      memoryBytes: 0,
      computePercent: 60,
    });
    expect(() => model.start(swapping(1, { compute: 50 }))).toThrow(/50% of compute/);
    expect(() => model.start(swapping(11))).toThrow(/140 GiB of 150 GiB is in use/);
  });

  test("has to fit beside reservations, outside use and the others' unmovable bytes", () => {
    const changes = { unreservedBytes: 7 * GIB, unmovableBytes: { a: 3 * GIB } };
    const model = new Model([card(0, 80, changes)]);
    model.start(reserving(20), { name: "web" });
    model.start(swapping(10), { name: "a" });
    expect(() => model.start(swapping(51))).toThrow(
      "at most 50 GiB can be made free (7 GiB is in use outside any limit, other swapping slices cannot move 3 GiB, web holds 20 GiB)",
    );
    expect(() => model.start(swapping(51, AUTO))).toThrow(/GPU 0 has 50 GiB/);
    expect(model.start(swapping(50)).state).toBe("active");
  });

  test("counts against swap.hostMemory on all its GPUs, which is half the RAM by default", () => {
    const model = new Model(cards(2));
    model.start(swapping(70), { name: "a" });
    for (const how of [{}, { gpus: "auto:2" }])
      expect(() => model.start(swapping(31, how))).toThrow(/140 GiB of 200 GiB is taken \(a has/);
    expect(model.start(swapping(30)).state).toBe("active");
  });

  test.each([
    ["no limit", { swap: true }, {}, /needs a memory limit/],
    ["a limit on one GPU of two", { swap: true, "memory.0": "1g" }, {}, /none on GPU 1/],
    ["RDMA", swapping(1), { pinningDevice: "/dev/infiniband" }, /can open \/dev\/infiniband/],
    ["a small cgroup", swapping(4), { cgroupLimitBytes: 8 * GIB }, /move 8 GiB .* limit of 8 GiB/],
    ["no agent", swapping(1), { agent: "stopped" }, /agent .* is not running/],
    ["no root", swapping(1), { agent: "unreachable" }, /takes root/],
  ])("is refused with %s, also if it would wait", (_, settings, swapFacts, message) => {
    for (const wait of [false, true])
      expect(() => new Model(cards(2)).start({ ...settings, wait }, { swapFacts })).toThrow(
        message,
      );
  });

  test("is refused where memory is overcommitted", () => {
    const model = new Model(cards(1), { overcommit: { memory: 1.5, compute: 1 } });
    expect(() => model.start(swapping(1))).toThrow(/overcommit.memory is 1.5/);
  });

  test.each([
    ["535.230.02", "upgrade the driver"],
    ["550.40.07", "upgrade the driver"],
    ["550.54.14", undefined],
    ["550.127.05", undefined],
    ["595.99", undefined],
    ["610.43.02", "upgrade gpuslice"],
  ])("on driver %s: %s", (driverVersion, remedy) => {
    const start = () => Object.assign(new Model(cards(1)), { driverVersion }).start(swapping(1));
    if (remedy) expect(start).toThrow(remedy);
    else expect(start().swap).toBeDefined();
  });

  test("is raised under the same rules, and keeps a limit", () => {
    const model = new Model(cards(1), hostMemory(100));
    model.start(reserving(20));
    const [slice] = [model.start(swapping(10)), model.start(swapping(45))];
    expect(() => resize(model, slice, 61)).toThrow(/at most 60 GiB/);
    expect(() => resize(model, slice, 56)).toThrow(/swap.hostMemory/);
    expect(() => resize(model, slice, 50, { cgroupLimitBytes: 32 * GIB })).toThrow(/cgroup/);
    expect(() => resize(model, slice, null)).toThrow(/needs a memory limit/);
    resize(model, slice, 55);
    model.policy = { ...model.policy, ...hostMemory(1) };
    resize(model, slice, 54, { agent: "stopped" });
  });
});

test("a new or raised reservation leaves room for the largest swapping slice", () => {
  const model = new Model([card(0, 80, { unmovableBytes: { small: 2 * GIB, large: GIB } })]);
  model.start(swapping(10), { name: "small" });
  model.start(swapping(50), { name: "large" });
  const refusal = /"large" needs 52 GiB there to run, which leaves 28 GiB/;
  for (const kind of ["container", "job"])
    expect(() => model.start(reserving(29), { kind })).toThrow(refusal);
  expect(() => model.start(reserving(29, AUTO))).toThrow(/GPU 0 has 28 GiB/);
  const slice = model.start(reserving(20));
  expect(() => resize(model, slice, 29)).toThrow(refusal);
  resize(model, slice, 28);
});

describe("swap that is only preferred", () => {
  const BY_DEFAULT = [{ default: { swap: true } }, {}];
  const BY_VARIABLE = [{}, { GPUSLICE_SWAP: "1" }];

  test.each([BY_DEFAULT, BY_VARIABLE])("gives way to a reservation (%j %j)", (policy, env) => {
    const model = new Model(cards(1), policy);
    expect(needsSlice(readRequest({}, env), model.policy)).toBe(false);
    expect(model.start(reserving(10), { env }).swap).toBeDefined();
    expect(model.start(reserving(10, { swap: false }), { env }).swap).toBeUndefined();
    expect(model.start(reserving(10), { env, kind: "job" }).swap).toBeUndefined();
    expect(model.start({ weight: 5 }, { env }).noSwapReason).toMatch(/needs a memory limit/);
    const noAgent = { env, swapFacts: { agent: "stopped" } };
    const slice = model.start(reserving(10), noAgent);
    expect([slice.swap, slice.noSwapReason]).toEqual([undefined, expect.stringMatching(/agent/)]);
    expect(() => model.start(reserving(45), noAgent)).toThrow(/cannot reserve.*Nor can it swap/);
  });
});

describe("placement", () => {
  test.each(["pack", "spread"])("with %s prefers a GPU where nobody moves", (placement) => {
    const model = new Model(cards(3), { placement, ...hostMemory(1000) });
    const place = (settings) => indexesOf(model.start({ ...settings, ...AUTO }))[0];
    for (const [index, gib] of [
      [0, 30],
      [0, 40],
      [1, 60],
      [2, 30],
      [2, 25],
    ])
      model.start(swapping(gib, { gpus: `device=${index}` }));
    expect(place(reserving(22))).toBe(2);
    expect(place(swapping(15))).toBe(1);
    expect(place(swapping(30))).toBe(0); // the least overfull
  });
});

describe("the queue", () => {
  test("admits a swapping slice once it could run", () => {
    const model = new Model(cards(1));
    const holder = model.start(reserving(40));
    const waiters = [1, 2].map(() => model.start(swapping(60, { wait: true })));
    expect(model.serve()).toEqual([]);
    expect(model.end(holder)).toEqual(waiters);
  });

  test("holds one for swap.hostMemory without holding up others, unless it could never fit", () => {
    const model = new Model(cards(1), hostMemory(50));
    expect(() => model.start(swapping(51, { wait: true }))).toThrow(/swap.hostMemory/);
    const first = model.start(swapping(30));
    const second = model.start(swapping(30, { wait: true }));
    expect(second.waiting.reason).toBe("the host RAM for swap is in use");
    expect(model.start(reserving(10, AUTO)).state).toBe("active");
    expect(model.end(first)).toEqual([second]);
  });

  test("skips a slice for which no room was made, until its time to retry", () => {
    const model = new Model(cards(1));
    const holder = model.start(reserving(80));
    const waiter = model.start(reserving(10, { wait: true }));
    waiter.waiting.retryAt = new Date(1000).toISOString();
    expect(model.end(holder)).toEqual([]);
    model.nowMs = 1000;
    expect(model.serve()).toEqual([waiter]);
  });
});

test("whatever starts, grows and ends, every swapping slice can run and all fit in host RAM", () => {
  const step = fc.record({
    action: fc.constantFrom("start", "start", "start", "resize", "end"),
    ...{ gib: fc.integer({ min: 1, max: 80 }), which: fc.nat() },
    ...{ swap: fc.boolean(), wait: fc.boolean() },
    gpus: fc.constantFrom("auto", "auto:2", "device=0", "device=1", "all"),
  });
  const property = fc.property(fc.array(step, { minLength: 30, maxLength: 60 }), (steps) => {
    const model = new Model(cards(2));
    for (const { action, gib, which, ...settings } of steps) {
      const slice = model.active[which % model.active.length];
      try {
        if (action === "start") model.start(reserving(gib, settings));
        else if (slice && action === "resize") resize(model, slice, gib);
        else model.end(slice);
      } catch (error) {
        if (!(error instanceof SliceError)) throw error;
      }
      const limits = (isSwapping, indexes) =>
        model.active
          .filter(({ swap }) => Boolean(swap) === isSwapping)
          .flatMap(({ gpus }) => gpus.filter(({ index }) => indexes.includes(index)))
          .map(({ memoryBytes }) => memoryBytes / GIB);
      const sum = (figures) => figures.reduce((total, each) => total + each, 0);
      expect(sum(limits(true, [0, 1]))).toBeLessThanOrEqual(200);
      for (const gpu of [[0], [1]])
        expect(sum(limits(false, gpu)) + Math.max(0, ...limits(true, gpu))).toBeLessThanOrEqual(80);
    }
  });
  fc.assert(property, { seed: 1, numRuns: 60 });
});

test("the devices that pin memory are known by their paths", () => {
  const paths = ["infiniband/uverbs0", "gdrdrv", "nvidia-fs12", "nvidia0", "infiniband-notes"];
  expect(paths.map((name) => pinningDeviceAt(`/dev/${name}`))).toEqual([
    ...["/dev/infiniband", "/dev/gdrdrv", "/dev/nvidia-fs"],
    ...[undefined, undefined],
  ]);
});
