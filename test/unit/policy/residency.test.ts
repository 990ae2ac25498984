import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { GIB } from "../../../hook/base/units.js";
import type { SliceFacts } from "../../../hook/policy/residency/facts.js";
import { IDLE_MS } from "../../../hook/policy/residency/turns.js";
import {
  Model,
  type ModelSlice,
  MS_PER_GIB,
  OBJECT_BYTES,
  TICK_MS,
  TIMEOUT_MS,
  UNMOVABLE_BYTES,
} from "./residency-model.js";

const POOL = 41 * GIB;
const SEED = Number(process.env.GPUSLICE_TEST_SEED ?? 1);

/** How long the slice takes to run again once it has work. */
function wake(model: Model, slice: ModelSlice): number {
  const { ranMs } = slice;
  slice.hasWork = true;
  return model.runUntil(() => slice.ranMs > ranMs);
}

describe("moving out", () => {
  test("while there is room, every allowance is the whole limit and nothing moves", () => {
    const model = new Model(POOL);
    const slices = [model.addIdle({ gib: 20 }), model.addIdle({ gib: 20 })];
    model.run(60_000);
    for (const slice of slices) {
      expect(slice.memory[0]?.allowance).toBe(slice.limitBytes);
      expect(slice.movedOutBytes).toBe(0);
    }
  });

  test("allowance that is not used is taken back, and nothing moves", () => {
    const model = new Model(POOL);
    const unused = model.add({ gib: 30 });
    unused.hasWork = false;
    model.run(1000);
    expect(unused.memory[0]?.allowance).toBe(unused.limitBytes);
    const other = model.addIdle({ gib: 30 });
    expect(unused.memory[0]?.allowance).toBe(POOL - other.limitBytes);
  });

  test("the least recently used slice moves, and only as much as is needed", () => {
    const model = new Model(POOL);
    const [first, second] = [model.addIdle({ gib: 16 }), model.addIdle({ gib: 16 })];
    wake(model, first);
    first.hasWork = false;
    model.run(1000);
    model.addIdle({ gib: 16 });
    expect([first.swappedBytes, second.swappedBytes]).toEqual([0, 7.5 * GIB]);
  });

  test("an idle slice moves before a busy one of a lower class", () => {
    const model = new Model(POOL);
    const idle = model.addIdle({ gib: 16, rank: 2 });
    const busy = model.add({ gib: 16, rank: 0 });
    model.run(5000);
    model.addIdle({ gib: 16 });
    expect([busy.movedOutBytes, idle.swappedBytes]).toEqual([0, 7.5 * GIB]);
  });

  test("a slice that is out stays out when there is room again, until it has work", () => {
    const model = new Model(POOL);
    const out = model.addIdle({ gib: 30 });
    model.addIdle({ gib: 30 });
    const { swappedBytes } = out;
    model.slices.pop();
    model.run(10_000);
    expect(out.swappedBytes).toBe(swappedBytes);
    expect(wake(model, out)).toBeLessThan((swappedBytes / GIB) * MS_PER_GIB + 5 * TICK_MS);
  });

  test("idleAfter moves a slice out with no pressure", () => {
    const model = new Model(POOL);
    model.idleAfterMs = 10_000;
    const slice = model.addIdle({ gib: 8 });
    model.run(8500);
    expect(slice.swappedBytes).toBe(0);
    model.run(1500);
    expect(slice.memory[0]).toMatchObject({ allowance: UNMOVABLE_BYTES, swapped: 8 * GIB });
  });

  test("a suspended slice moves out, and gets no room however long it waits", () => {
    const model = new Model(POOL);
    const slice = model.addIdle({ gib: 8 });
    Object.assign(slice, { isSuspended: true, hasWork: true });
    model.run(60_000);
    expect(slice.memory[0]).toMatchObject({ allowance: UNMOVABLE_BYTES, swapped: 8 * GIB });
  });

  test("unattributed memory is not given away, and moves slices out only if it lasts", () => {
    const model = new Model(POOL);
    const slice = model.addIdle({ gib: 30 });
    model.unattributedBytes = 20 * GIB;
    const late = model.add({ gib: 4 });
    model.run(500);
    expect([slice.movedOutBytes, late.memory[0]?.allowance]).toEqual([0, 0]);
    model.run(5000);
    expect(late.ranMs).toBeGreaterThan(0);
    expect(model.claimedBytes("a")).toBeLessThanOrEqual(POOL - 20 * GIB);
  });
});

describe("handovers", () => {
  test("the two directions overlap", () => {
    const model = new Model(POOL);
    const first = model.addIdle({ gib: 36 });
    model.addIdle({ gib: 36 });
    const oneWayMs = (first.swappedBytes / GIB) * MS_PER_GIB;
    expect(wake(model, first)).toBeLessThan(1.15 * oneWayMs);
  });

  test("two busy slices share the time evenly, and together get 90% of it", () => {
    const model = new Model(POOL);
    const slices = [model.add({ gib: 30 }), model.add({ gib: 30 })];
    model.run(600_000);
    for (const { ranMs } of slices) expect(ranMs / 600_000).toBeGreaterThan(0.45);
  });

  test("a slice that waits for its turn is told to keep waiting, and gets it once the other is idle", () => {
    const model = new Model(POOL);
    const [first, second] = [model.addIdle({ gib: 30 }), model.addIdle({ gib: 30 })];
    const handoverMs = wake(model, first);
    second.hasWork = true;
    model.run(3000);
    expect(second.plan).toMatchObject({ reason: { cause: "turn" }, shouldKeepWaiting: true });
    first.hasWork = false;
    expect(wake(model, second)).toBeLessThan(IDLE_MS + handoverMs + 4 * TICK_MS);
  });

  test("a higher class takes room at once, and keeps it", () => {
    const model = new Model(POOL);
    const high = model.addIdle({ gib: 30, rank: 2 });
    const normal = model.add({ gib: 30 });
    model.runUntil(() => normal.ranMs > 0);
    expect(wake(model, high)).toBeLessThan(21 * MS_PER_GIB + 5 * TICK_MS);
    const { ranMs } = normal;
    model.run(100_000);
    expect(normal.ranMs).toBe(ranMs);
    const reason = { cause: "priority", name: high.key };
    expect(normal.plan).toMatchObject({ reason, shouldKeepWaiting: true });
  });

  test("nobody moves for a slice that cannot have all its GPUs", () => {
    const model = new Model(POOL);
    const idle = model.addIdle({ gib: 30, gpus: ["a"] });
    const both = model.addIdle({ gib: 30, gpus: ["a", "b"] });
    model.add({ gib: 30, gpus: ["b"], rank: 2 });
    wake(model, idle);
    idle.hasWork = false;
    model.run(5000);
    both.hasWork = true;
    model.run(20_000);
    expect([both.plan?.reason?.cause, idle.swappedBytes]).toEqual(["priority", 0]);
  });
});

describe("a slice that does not move", () => {
  test("is skipped, and another moves", () => {
    const model = new Model(POOL);
    const [frozen, other] = [model.addIdle({ gib: 16 }), model.addIdle({ gib: 16 })];
    frozen.isFrozen = true;
    expect(wake(model, model.add({ gib: 16 }))).toBeLessThan(5000);
    model.run(2 * TIMEOUT_MS);
    frozen.isFrozen = false;
    model.run(5000);
    expect([frozen.swappedBytes, other.swappedBytes]).toEqual([0, 7.5 * GIB]);
  });

  test("is named, ends the good reason to wait, and moves once it can", () => {
    const model = new Model(POOL);
    const frozen = model.addIdle({ gib: 30 });
    frozen.isFrozen = true;
    const waiter = model.add({ gib: 30 });
    model.run(3 * TIMEOUT_MS);
    expect(waiter.plan?.reason).toEqual({ cause: "stuck", name: frozen.key });
    expect(model.nowMs - waiter.keptWaitingMs).toBeGreaterThan(2 * TIMEOUT_MS);
    frozen.isFrozen = false;
    expect(wake(model, waiter)).toBeLessThan(5000);
  });
});

describe("a slice that cannot fit whole", () => {
  /** `large` is mostly out, and `small` resident, when the GPU's pool shrinks below the limit of `large`. */
  function outgrown() {
    const model = new Model(POOL);
    const [large, small] = [model.addIdle({ gib: 40 }), model.addIdle({ gib: 30 })];
    model.poolBytes = 40 * GIB;
    return { model, large, small };
  }

  test("gets the room that is free, and moves no idle slice for it", () => {
    const { model, large, small } = outgrown();
    small.isSuspended = true;
    model.run(5000);
    small.isSuspended = false;
    const other = model.addIdle({ gib: 4 });
    large.hasWork = true;
    model.run(10_000);
    expect(large.plan).toMatchObject({ reason: { cause: "full" }, shouldKeepWaiting: false });
    expect([large.swappedBytes, other.movedOutBytes]).toEqual([4.5 * GIB, 0]);
  });

  test("gives way to a slice that can run, and does not take the room back", () => {
    const { model, large, small } = outgrown();
    small.isSuspended = true;
    large.hasWork = true;
    model.run(10_000);
    small.isSuspended = false;
    expect(wake(model, small)).toBeLessThan(30 * MS_PER_GIB + 10 * TICK_MS);
    small.hasWork = false;
    const moved = () => [large.movedOutBytes, small.movedOutBytes];
    const before = moved();
    model.run(60_000);
    expect(moved()).toEqual(before);
  });

  test("has idle slices moved while one of its allocations waits", () => {
    const { model, large, small } = outgrown();
    large.hasWork = true;
    large.lie = (facts) => ({
      ...facts,
      parts: facts.parts.map((part) => ({ ...part, wantedBytes: UNMOVABLE_BYTES })),
    });
    model.run(10_000);
    expect([large.swappedBytes, small.swappedBytes]).toEqual([0.5 * GIB, 30 * GIB]);
  });
});

describe("a slice that lies", () => {
  const withParts = (facts: SliceFacts, change: object): SliceFacts => ({
    ...facts,
    parts: facts.parts.map((part) => ({ ...part, ...change })),
  });
  const lies: Record<string, (facts: SliceFacts, nowMs: number) => SliceFacts> = {
    "always waits": (facts) => ({ ...facts, isWaiting: true }),
    "is active in the future": (facts, nowMs) => ({ ...facts, activeMs: nowMs + 1e9 }),
    "moves slowly": (facts) => ({ ...facts, outMsPerGib: 1e9, inMsPerGib: 1e9 }),
    "moves in no time": (facts) => ({ ...facts, outMsPerGib: 0, inMsPerGib: 0 }),
    "always wants more": (facts) => withParts(facts, { wantedBytes: 30 * GIB }),
    "never finishes moving in": (facts) => withParts(facts, { swappedBytes: 30 * GIB }),
    "is always resident": (facts) => withParts(facts, { residentBytes: 31 * GIB }),
    "is never resident": (facts) => withParts(facts, { residentBytes: 0, swappedBytes: 31 * GIB }),
  };

  test.each(Object.entries(lies))("and says that it %s takes no more than its share", (_, lie) => {
    const model = new Model(POOL);
    const [honest, liar] = [model.add({ gib: 30 }), model.add({ gib: 30 })];
    model.runUntil(() => honest.ranMs > 0 && liar.ranMs > 0);
    liar.lie = lie;
    let mostBytes = 0;
    model.run(600_000, () => (mostBytes = Math.max(mostBytes, model.claimedBytes("a"))));
    expect(honest.ranMs / 600_000).toBeGreaterThan(0.4);
    expect(mostBytes).toBeLessThanOrEqual(POOL + OBJECT_BYTES / 4);
  });
});

describe("for any slices", () => {
  const sliceOptions = fc.record({
    gib: fc.integer({ min: 1, max: 4 }),
    gpus: fc.subarray(["a", "b", "c"], { minLength: 1 }),
    rank: fc.integer({ min: 0, max: 2 }),
  });
  const manySlices = fc.array(sliceOptions, { minLength: 2, maxLength: 6, size: "max" });
  const SMALL_POOL = 5 * GIB;

  test("what they may have never exceeds the GPU, whatever happens", () => {
    const event = fc.record({
      kind: fc.constantFrom("hasWork", "hasWork", "isFrozen", "isSuspended", "restart"),
      slice: fc.nat(),
      thenMs: fc.integer({ min: TICK_MS, max: 2500 }),
    });
    const events = fc.array(event, { maxLength: 30, size: "max" });
    const property = fc.property(manySlices, events, fc.boolean(), (all, script, hasIdleAfter) => {
      const model = new Model(SMALL_POOL);
      model.idleAfterMs = hasIdleAfter ? 1500 : undefined;
      const slices = all.map((options) => model.add(options));
      const isSound = (): boolean =>
        ["a", "b", "c"].every((uuid) => model.claimedBytes(uuid) <= SMALL_POOL) &&
        slices.every(({ memory }) => memory.every((each) => each.allowance >= 0));
      let wasSound = true;
      for (const { kind, slice, thenMs } of script) {
        const chosen = slices[slice % slices.length];
        if (kind === "restart") model.restartAgent();
        else if (chosen) chosen[kind] = !chosen[kind];
        model.run(thenMs, () => (wasSound &&= isSound()));
      }
      return wasSound;
    });
    fc.assert(property, { seed: SEED, numRuns: 100 });
  });

  test("none that is busy is starved by its own class or a lower one", () => {
    const property = fc.property(manySlices, fc.nat(), (all, rhythm) => {
      const model = new Model(SMALL_POOL);
      const slices = all.map((options) => model.add(options));
      const topRank = Math.max(...slices.map(({ rank }) => rank));
      // One slice works in short bursts, and so keeps coming back to the queue.
      const [bursty, ...steady] = slices;
      const watched = steady.filter(({ rank }) => rank === topRank);
      let longestWaitMs = 0;
      model.run(100_000, () => {
        if (bursty) bursty.hasWork = model.nowMs % (600 + (rhythm % 3000)) < 500;
        for (const { lastRanMs } of watched)
          longestWaitMs = Math.max(longestWaitMs, model.nowMs - lastRanMs);
      });
      // At the start, a slice may spend a turn on allocating alone.
      const mostGib = Math.max(...all.map(({ gib, gpus }) => gib * gpus.length));
      const turnMs = Math.max(1000, 10 * 2 * mostGib * MS_PER_GIB) + 1500;
      expect(longestWaitMs).toBeLessThan((slices.length + 1) * turnMs);
    });
    // Two slices that wait on GPU b could move in and out by turns, and never leave a third its room.
    const everywhere = { gib: 1, gpus: ["a", "b", "c"], rank: 2 };
    const crowded = [
      { gib: 3, gpus: ["c"], rank: 2 },
      { gib: 4, gpus: ["a"], rank: 2 },
      ...[everywhere, everywhere],
      { gib: 4, gpus: ["b"], rank: 0 },
    ];
    fc.assert(property, { seed: SEED, numRuns: 26, examples: [[crowded, 0]] });
  });
});
