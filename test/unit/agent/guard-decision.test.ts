import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { provenUsageBytes, chooseOffenders, sumOf } from "../../../hook/agent/guard-decision.js";
import { GIB, MIB } from "../../../hook/base/units.js";

const size = fc.integer({ min: 0, max: 8192 }).map((mib) => mib * MIB);
const holdings = (...gib: number[]) => new Map(gib.map((each, pid) => [pid, each * GIB]));

describe("what a slice holds for certain", () => {
  test("is never more than it has, however a driver counts shared memory", () => {
    const host = fc.record({
      own: fc.array(size, { minLength: 1, maxLength: 6 }),
      shared: size,
      isCountedTwice: fc.boolean(),
      neighbour: size,
      managed: fc.oneof(fc.constant(0), size),
    });
    fc.assert(
      fc.property(host, ({ own, shared, isCountedTwice, neighbour, managed }) => {
        const importedBytes = shared * (own.length - 1);
        // No figure tells this coincidence from a card with neither.
        fc.pre(managed === 0 || Math.abs(managed - importedBytes) > 128 * MIB);
        const reported = new Map(
          own.map((bytes, pid) => [pid, bytes + (isCountedTwice || pid === 0 ? shared : 0)]),
        );
        const all = new Map([...reported, [99, neighbour]]);
        const trueBytes = sumOf(new Map(own.entries())) + shared;
        const gpuUsedBytes = trueBytes + neighbour + managed + all.size * 8 * MIB;
        expect(
          provenUsageBytes({ own: reported, all, gpuUsedBytes, importedBytes }),
        ).toBeLessThanOrEqual(trueBytes);
      }),
      { seed: 1, numRuns: 2000 },
    );
  });

  test.each([
    ["honest figures", 10, 0, 10],
    ["imports claimed, where the card shows that nothing is counted twice", 10, 99, 10 - 1 / 32],
    ["imports claimed, where it cannot: the largest process still counts", 30, 99, 6],
    ["double counting that the slice does not report", 7, 0, 7 - 1 / 32],
  ])("with %s", (_, cardGiB, importedGiB, expectedGiB) => {
    const own = holdings(6, 4);
    const evidence = { gpuUsedBytes: cardGiB * GIB, importedBytes: importedGiB * GIB };
    expect(provenUsageBytes({ own, all: own, ...evidence })).toBe(expectedGiB * GIB);
  });
});

describe("the offenders", () => {
  const suspect = (name, now, earlier, charged) => ({
    ...{ name, bytes: now * GIB },
    ...{ earlierBytes: earlier * GIB, chargedBytes: charged * GIB },
  });
  test.each([
    [[suspect("honest", 7, 7, 7), suspect("raw", 2, 0, 0.5)], 1, ["raw"]],
    [[suspect("honest", 7, 0, 7), suspect("raw", 2, 2, 0.5)], 1, ["raw"]],
    [[suspect("wiped", 7, 7, 0), suspect("grew", 2, 0.5, 0)], 1, ["grew"]],
    [[suspect("honest", 7, 7, 7), suspect("forger", 2, 0, 2)], 1, ["forger"]],
    [[suspect("a", 2, 0, 0), suspect("honest", 7, 7, 7), suspect("b", 3, 0, 0)], 4, ["b", "a"]],
    [[suspect("empty", 0, 0, 0)], 1, []],
  ])(
    "are those with uncharged or growing memory, and as few as it takes (%#)",
    (suspects, excessGiB, names) => {
      expect(chooseOffenders(suspects, excessGiB * GIB).map(({ name }) => name)).toEqual(names);
    },
  );
});
