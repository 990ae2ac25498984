import fc from "fast-check";
import { expect, test } from "vitest";
import { GIB, MIB } from "../../../hook/base/units.js";
import {
  type HostFacts,
  type MemoryBound,
  planHostAllowances,
} from "../../../hook/policy/residency/host-memory.js";

/** Its margin is 1 GiB. */
function bound(freeGib: number, id = "host"): MemoryBound {
  return { id, limitBytes: 20 * GIB, freeBytes: freeGib * GIB };
}

function slice(facts: Partial<HostFacts>): HostFacts {
  return {
    ...{ limitBytes: 8 * GIB, allowanceBytes: 0, heldBytes: 0, swappedBytes: 0, leavingBytes: 0 },
    isMovingOut: false,
    bounds: [bound(19)],
    ...facts,
  };
}

const inGib = (...slices: HostFacts[]): number[] =>
  planHostAllowances(slices).map((bytes) => bytes / GIB);

test("with enough RAM, each slice may hold its limit", () => {
  expect(inGib(slice({}), slice({}))).toEqual([8, 8]);
});

test("the tightest bound decides, less a margin", () => {
  expect(inGib(slice({ heldBytes: GIB, bounds: [bound(19), bound(3, "cgroup")] }))).toEqual([3]);
});

test("when RAM is short, kept pages go and swapped memory stays", () => {
  const facts = { heldBytes: 6 * GIB, swappedBytes: 2 * GIB, allowanceBytes: 8 * GIB };
  expect(inGib(slice({ ...facts, bounds: [bound(0)] }))).toEqual([5]);
  expect(inGib(slice({ ...facts, bounds: [bound(-9)] }))).toEqual([2]);
});

test("a slice that must move gets another's kept pages, once they are released", () => {
  const mover = (freeGib: number): HostFacts =>
    slice({ leavingBytes: 6 * GIB, bounds: [bound(freeGib)] });
  expect(inGib(slice({ heldBytes: 8 * GIB, bounds: [bound(3)] }), mover(3))).toEqual([4, 2]);
  expect(inGib(slice({ heldBytes: 4 * GIB, bounds: [bound(7)] }), mover(7))).toEqual([4, 6]);
});

test("an allowance does not rise during a move", () => {
  expect(inGib(slice({ allowanceBytes: 2 * GIB, isMovingOut: true }))).toEqual([2]);
});

test("together, slices may never grow by more than is free under any bound", () => {
  const bytes = fc.integer({ min: 0, max: 8192 }).map((mib) => mib * MIB);
  const one = fc.record({
    allowanceBytes: bytes,
    heldBytes: bytes,
    swappedBytes: bytes,
    leavingBytes: bytes,
    isMovingOut: fc.boolean(),
    cgroup: fc.nat(1),
  });
  const free = fc.array(fc.nat(19), { minLength: 3, maxLength: 3 });
  const property = fc.property(fc.array(one), free, (all, freeGib) => {
    const bounds = freeGib.map((gib, at) => bound(gib, `bound ${at}`));
    const slices = all.map((each) =>
      slice({ ...each, bounds: bounds.filter((_, at) => at === 2 || at === each.cgroup) }),
    );
    const allowances = planHostAllowances(slices);
    for (const each of bounds) {
      const growthBytes = slices
        .map((s, at) => (s.bounds.includes(each) ? (allowances[at] ?? 0) - s.heldBytes : 0))
        .reduce((total, more) => total + Math.max(0, more), 0);
      expect(growthBytes).toBeLessThanOrEqual(Math.max(0, each.freeBytes - GIB));
    }
  });
  fc.assert(property, { seed: 1, numRuns: 300 });
});
