import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { GIB } from "../../../hook/base/units.js";
import { card, cards, indexesOf, Model } from "./sharing-model.js";

const auto = (model, memory, gpus = "auto") => indexesOf(model.start({ gpus, memory }));

describe("auto", () => {
  test("keeps the large card for large requests", () => {
    const model = new Model([card(0, 80), card(1, 24)]);
    expect([auto(model, "20g"), auto(model, "30g")]).toEqual([[1], [0]]);
  });

  test.each([
    ["pack", [0, 0, 1, 1, 2]],
    ["spread", [0, 1, 2, 0, 1]],
  ])("with placement %s", (placement, expected) => {
    const model = new Model(cards(3), { placement });
    expect(expected.flatMap(() => auto(model, "40g"))).toEqual(expected);
  });

  test("with no memory limit takes the least busy GPU that is not full, then the emptiest", () => {
    const model = new Model([card(0), card(1, 80, { utilizationPercent: 50 }), card(2), card(3)]);
    model.start({ gpus: "device=0", memory: "100%" });
    expect([1, 2, 3].flatMap(() => indexesOf(model.start({ gpus: "auto" })))).toEqual([2, 3, 2]);
  });

  test("says what each has when none has room", () => {
    const model = new Model([card(0, 80, { unreservedBytes: 70 * GIB }), card(1, 24)]);
    auto(model, "12g");
    expect(() => auto(model, "20g")).toThrow(
      "no GPU has room (GPU 0 has 10 GiB and 100% free, GPU 1 has 12 GiB and 100% free)",
    );
    expect(() => auto(model, "1g", "auto:3")).toThrow(
      "asks for 3 of its GPUs, and 2 of them can have slices",
    );
  });

  test("does not count the display twice when the host holds memory back for it", () => {
    const model = new Model([card(0, 24, { unreservedBytes: 2 * GIB })], {
      reservedMemory: { bytes: 2 * GIB },
    });
    expect(auto(model, "22g")).toEqual([0]);
  });

  test("skips a GPU in MIG mode, and one that is not in the inventory", () => {
    const model = new Model([card(0, 80, { isMig: true }), card(2)]);
    const names = ["/dev/nvidia0", "/dev/nvidia1", "/dev/nvidia2"];
    expect(indexesOf(model.start({ gpus: "auto", memory: "1g" }, { names }))).toEqual([2]);
  });

  test("takes GPUs that are close together, before those that fit best", () => {
    const distancesOf = (from) =>
      Object.fromEntries(cards(8).map(({ uuid, index }) => [uuid, 32 - Math.clz32(from ^ index)]));
    const model = new Model(
      cards(8).map((each) => ({ ...each, distances: distancesOf(each.index) })),
    );
    for (const index of [0, 5]) model.start({ gpus: `device=${index}`, memory: "50g" });
    model.start({ gpus: "device=1", memory: "100%" });
    expect(auto(model, "30g", "auto:2")).toEqual([4, 5]);
    expect(auto(model, "30g", "auto:3")).toEqual([0, 2, 3]);
  });
});

test("device= counts the GPUs that were given, and ignores use outside slices", () => {
  const model = new Model([...cards(3), card(3, 80, { unreservedBytes: 79 * GIB })]);
  const start = (gpus) => indexesOf(model.start({ gpus, memory: "8g" }, { names: ["1", "3"] }));
  expect([start("device=1"), start("device=1,0"), start("all")]).toEqual([[3], [1, 3], [1, 3]]);
  expect(() => start("device=2")).toThrow(
    /"2" does not name one of the GPUs.*0 \(GPU-1\), 1 \(GPU-3\)/,
  );
});

test("auto is refused only when too few GPUs have room, and never overbooks one", () => {
  const request = fc.record({
    gib: fc.integer({ min: 1, max: 50 }),
    cap: fc.integer({ min: 2, max: 60 }),
    count: fc.integer({ min: 1, max: 3 }),
  });
  const outside = fc.array(fc.integer({ min: 0, max: 40 }), { minLength: 4, maxLength: 4 });
  const property = fc.property(
    fc.array(request, { maxLength: 25 }),
    outside,
    fc.constantFrom("pack", "spread"),
    (requests, outsideGib, placement) => {
      const model = new Model(
        outsideGib.map((gib, index) => card(index, 80, { unreservedBytes: gib * GIB })),
        { placement },
      );
      for (const { gib, cap, count } of requests) {
        const withRoom = [0, 1, 2, 3].filter(
          (index) =>
            model.reservedOn(index) / GIB + outsideGib[index] + gib <= 80 &&
            model.reservedOn(index, "computePercent") + cap <= 100,
        );
        const start = () =>
          indexesOf(model.start({ gpus: `auto:${count}`, memory: `${gib}g`, compute: cap }));
        if (withRoom.length < count) {
          expect(start).toThrow(/ha(s|ve) room/);
        } else {
          const chosen = start();
          expect(new Set(chosen).size).toBe(count);
          expect(withRoom).toEqual(expect.arrayContaining(chosen));
        }
      }
    },
  );
  fc.assert(property, { seed: 1, numRuns: 300 });
});
