import fc from "fast-check";
import { expect, test } from "vitest";
import { GIB } from "../../../hook/base/units.js";
import { parseConfig } from "../../../hook/policy/config.js";
import { checkChange, needsSlice } from "../../../hook/policy/decide.js";
import { cards, Model } from "./sharing-model.js";

const configWith = (quotas) =>
  parseConfig("c.json", Buffer.from(JSON.stringify({ quotas }, undefined, 1)));
const QUOTAS = {
  "*": { memory: "40g", slices: 2 },
  alice: { memory: "160g" },
  "@lab": { memory: "100g" },
};
const lab = { groups: ["lab"] };
const host = () => new Model(cards(4), configWith(QUOTAS));
const ask = (user, memory, gpus = "auto") => ({
  gpus,
  ...(user && { user }),
  ...(memory && { memory }),
});

test("each unlisted user has an allowance of their own, and slices with no user share one", () => {
  const model = host();
  for (const user of ["bob", "constructor", undefined]) model.start(ask(user, "30g"));
  expect(() => model.start(ask("bob", "11g"))).toThrow(
    '11 GiB is more than the quota of user "bob" has left: 30 GiB of 40 GiB is in use (s0 holds 30 GiB)',
  );
  expect(() => model.start(ask(undefined, "11g"))).toThrow(/quota of slices with no user/);
  model.start(ask("bob", "1g"));
  expect(() => model.start(ask("bob", "1g"))).toThrow(/allows 2 slices at a time \(s0 holds/);
});

test("memory adds up over GPUs, and no limit counts as the whole GPU", () => {
  expect(() => host().start(ask("bob", "21g", "auto:2"))).toThrow(/42 GiB is more/);
  expect(() => host().start(ask("bob"))).toThrow(
    /80 GiB \(with no memory limit.*set a memory limit/,
  );
  expect(needsSlice({}, configWith({}))).toBe(true);
});

test("a group is one pool, which must hold as well as the user's own", () => {
  const model = host();
  model.start(ask("alice", "70g"), lab);
  expect(() => model.start(ask("bob", "31g"), lab)).toThrow(
    /quota of group "lab" has left: 70 GiB of 100 GiB/,
  );
  model.start(ask("carol", "31g"));
});

test("a Slurm job counts, and is never refused", () => {
  const model = host();
  model.start({ user: "bob", memory: "60g" }, { kind: "job", names: ["0"] });
  expect(() => model.start(ask("bob", "1g"))).toThrow(/60 GiB of 40 GiB is in use/);
});

test("a slice can grow only within its quotas, and can always shrink", () => {
  const model = host();
  const slice = model.start(ask("bob", "30g"));
  const resize = (gib) => () =>
    checkChange(slice, [{ ...slice.gpus[0], memoryBytes: gib * GIB }], model.host());
  expect(resize(40)).not.toThrow();
  expect(resize(41)).toThrow(/quota of user "bob"/);
  model.policy = configWith({ "*": { memory: "1g", slices: 0 } });
  expect(resize(29)).not.toThrow();
});

test.each([
  [{ bob: { memory: "50%" } }, /line 4: quotas.bob.memory is a percentage/],
  [{ bob: { memory: 40 } }, /line 4: .*has no unit/],
  [{ bob: { slice: 1 } }, /line 4: unknown key "quotas.bob.slice"; did you mean "slices"/],
  [{ "@": { slices: 1 } }, /line 3: .*is empty/],
])("the quotas %j are refused", (quotas, message) => {
  expect(() => configWith(quotas)).toThrow(message);
});

test("no order of starts, waits and ends passes a quota", () => {
  const step = fc.record({
    user: fc.constantFrom("alice", "bob", "carol", undefined),
    gib: fc.integer({ min: 1, max: 45 }),
    count: fc.integer({ min: 1, max: 2 }),
    wait: fc.boolean(),
    ends: fc.option(fc.nat()),
  });
  const isInLab = (user) => user === "alice" || user === "bob";
  const gibOf = (slices) =>
    slices.flatMap(({ gpus }) => gpus).reduce((sum, gpu) => sum + gpu.memoryBytes / GIB, 0);
  let admitted = 0;
  const property = fc.property(fc.array(step, { maxLength: 40, size: "max" }), (steps) => {
    const model = host();
    for (const { user, gib, count, wait, ends } of steps) {
      try {
        model.start({ ...ask(user, `${gib}g`, `auto:${count}`), wait }, isInLab(user) ? lab : {});
      } catch (error) {
        expect(error.code).toMatch(/^OVER_/);
      }
      if (ends !== null && ends % 2)
        admitted += model.end(model.active[ends % model.active.length]).length;
      for (const name of ["bob", "carol", undefined]) {
        const own = model.active.filter((slice) => slice.user === name);
        expect(own.length).toBeLessThanOrEqual(2);
        expect(gibOf(own)).toBeLessThanOrEqual(40);
      }
      expect(gibOf(model.active.filter((slice) => isInLab(slice.user)))).toBeLessThanOrEqual(100);
    }
  });
  fc.assert(property, { seed: 1, numRuns: 200 });
  expect(admitted).toBeGreaterThan(100);
});
