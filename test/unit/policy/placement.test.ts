import { describe, expect, test } from "vitest";
import { GIB } from "../../../hook/base/units.js";
import { DEFAULT_CONFIG } from "../../../hook/policy/config.js";
import { pickGpu } from "../../../hook/policy/placement.js";

const card = (index, gib, unreservedGiB = 0) => ({
  ...{ index, uuid: `GPU-${index}`, totalBytes: gib * GIB, usableBytes: gib * GIB },
  ...{ unreservedBytes: unreservedGiB * GIB, utilizationPercent: 0 },
});

describe("picking a GPU", () => {
  const pick = (gib, cards, policy = DEFAULT_CONFIG) =>
    pickGpu({ memory: { bytes: gib * GIB } }, cards, [], policy).index;

  test("keeps the large card for large requests", () => {
    const cards = [card(0, 80), card(1, 24)];
    expect([pick(20, cards), pick(30, cards)]).toEqual([1, 0]);
  });

  test("says what each has when none has room", () => {
    expect(() => pick(20, [card(0, 80, 70), card(1, 16)])).toThrow(
      "no GPU has room (GPU 0 has 10 GiB and 100% free, GPU 1 has 16 GiB and 100% free)",
    );
    expect(() => pick(1, [])).toThrow("none can have slices");
  });

  test("does not count the display twice when the host holds memory back for it", () => {
    const policy = { ...DEFAULT_CONFIG, reservedMemory: { bytes: 2 * GIB } };
    expect(pick(22, [card(0, 24, 2)], policy)).toBe(0);
  });
});
