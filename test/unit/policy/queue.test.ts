import fc from "fast-check";
import { expect, test } from "vitest";
import { GIB } from "../../../hook/base/units.js";
import { checkChange } from "../../../hook/policy/decide.js";
import { EARMARK_MS } from "../../../hook/policy/queue.js";
import { card, cards, indexesOf, Model } from "./sharing-model.js";

const waiter = (memory, more = {}) => ({ gpus: "auto", memory, wait: true, ...more });

/** GPU 0 has 30 GiB free and GPU 1 has 10, so a request for 60 GiB earmarks GPU 0. */
function withHead(policy = {}) {
  const model = new Model(cards(2), policy);
  const first = model.start({ gpus: "device=0", memory: "50g" });
  model.start({ gpus: "device=1", memory: "70g" });
  const head = model.start(waiter("60g"), { name: "large" });
  model.serve();
  return { model, first, head };
}

test("a request that could never fit is refused at once", () => {
  const model = new Model(cards(2), { quotas: { "*": { memoryBytes: 50 * GIB } } });
  expect(() => model.start(waiter("90g"))).toThrow(/has 80 GiB for slices/);
  expect(() => model.start(waiter("1g", { gpus: "auto:3" }))).toThrow(/asks for 3/);
  expect(() => model.start(waiter("60g"))).toThrow(/quota/);
});

test("a named GPU is waited for until the memory is really there", () => {
  const model = new Model([card(0, 80, { unreservedBytes: 70 * GIB })]);
  const slice = model.start({ memory: "20g", wait: "1h" });
  expect(slice.waiting).toMatchObject({
    reason: "no room for 20 GiB on GPU 0",
    deadline: "1970-01-01T01:00:00.000Z",
  });
  model.cards[0].unreservedBytes = 0;
  expect(model.serve()).toEqual([slice]);
});

test("the head's earmark binds waiters, auto starts and raises, but not named GPUs or Slurm", () => {
  const { model, first, head } = withHead();
  const kept = /room on GPU 0 is kept for "large"/;
  expect(indexesOf(model.start({ gpus: "auto", memory: "5g" }))).toEqual([1]);
  expect(() => model.start({ gpus: "auto", memory: "20g" })).toThrow(kept);
  expect(model.start(waiter("20g")).waiting.reason).toMatch(/kept for "large"/);
  const raise = (slice) => () =>
    checkChange(slice, [{ ...slice.gpus[0], memoryBytes: 51 * GIB }], model.host());
  expect(raise(first)).toThrow(kept);
  expect(raise(Object.assign(first, { engine: "slurm" }))).not.toThrow();
  const named = model.start({ gpus: "device=0", memory: "1g" });
  expect(named.state).toBe("active");
  expect(model.end(first)).toEqual([head]);
});

test("after an hour the head lets smaller requests pass for an hour", () => {
  const { model } = withHead();
  const small = model.start(waiter("11g"));
  model.nowMs = EARMARK_MS - 1;
  expect(model.serve()).toEqual([]);
  model.nowMs = EARMARK_MS;
  expect(model.serve()).toEqual([small]);
  model.nowMs = 2 * EARMARK_MS;
  expect(model.start(waiter("11g")).state).toBe("waiting");
});

test("an entry that its own quota holds back, or whose deadline has passed, blocks nobody", () => {
  const model = new Model(cards(1), { quotas: { bob: { slices: 1 } } });
  model.start({ user: "bob", memory: "50g" });
  expect(model.start(waiter("60g", { user: "bob" })).waiting.reason).toMatch(/quota/);
  expect(model.start(waiter("10g")).state).toBe("active");

  model.start(waiter("60g", { wait: "10s" }));
  const behind = model.start(waiter("10g"));
  expect(model.serve()).toEqual([]);
  model.nowMs = 10_000;
  expect(model.serve()).toEqual([behind]);
});

test("equal requests are admitted in order of arrival, whatever ends first", () => {
  const property = fc.property(
    fc.infiniteStream(fc.nat()),
    fc.constantFrom("pack", "spread"),
    (choices, placement) => {
      const model = new Model(cards(3, 79), { placement });
      const arrivals = Array.from({ length: 30 }, () => model.start(waiter("20g")));
      const order = [...model.active];
      expect(order).toHaveLength(9);
      while (model.active.length > 0)
        order.push(...model.end(model.active[choices.next().value % model.active.length]));
      expect(order.map(({ name }) => name)).toEqual(arrivals.map(({ name }) => name));
    },
  );
  fc.assert(property, { seed: 1, numRuns: 50 });
});

test("a large request is not starved by a stream of small ones, and nothing is overbooked", () => {
  const small = fc.record({ gib: fc.integer({ min: 1, max: 30 }), wait: fc.boolean() });
  const large = fc.record({
    gib: fc.integer({ min: 50, max: 80 }),
    count: fc.integer({ min: 1, max: 3 }),
  });
  const property = fc.property(fc.infiniteStream(small), large, (stream, { gib, count }) => {
    const model = new Model(cards(3));
    const startSmall = (mayWait) => {
      const next = stream.next().value;
      try {
        model.start(waiter(`${next.gib}g`, { wait: mayWait && next.wait }));
      } catch (error) {
        expect(error.code).toBe("OVER_CAPACITY");
      }
    };
    for (let made = 0; made < 30; made++) startSmall(false);
    const earlier = [...model.active];
    const wanted = model.start(waiter(`${gib}g`, { gpus: `auto:${count}` }));
    for (const slice of earlier) {
      for (let made = 0; made < 3; made++) startSmall(true);
      model.end(slice);
      for (const index of [0, 1, 2]) expect(model.reservedOn(index)).toBeLessThanOrEqual(80 * GIB);
    }
    // Each slice that was there before it has ended. A stream with no earmark would have refilled the GPUs.
    for (const slice of model.active.slice(0, 40)) {
      if (wanted.state === "active") break;
      for (let made = 0; made < 3; made++) startSmall(true);
      model.end(slice);
    }
    expect(wanted.state).toBe("active");
  });
  fc.assert(property, { seed: 1, numRuns: 100 });
});
