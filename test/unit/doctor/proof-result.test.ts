import { describe, expect, test } from "vitest";
import { DEFAULT_CONFIG } from "../../../hook/policy/config.js";
import { judgeCap, judgeMemory } from "../../../hook/doctor/proof-result.js";
import { checkKernel } from "../../../hook/doctor/system.js";
import { pickGpu } from "../../../hook/policy/placement.js";
import { GIB, MIB } from "../../../hook/base/units.js";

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

describe("the doctor's judgement", () => {
  const sound = {
    ...{ pid: 1, cudaTotalBytes: 2 * GIB, nvmlTotalBytes: 2 * GIB },
    ...{ freeBytes: 1530 * MIB, grantedBytes: 1472 * MIB },
  };
  test.each([
    ["a sound driver", {}, 1990, "ok ok"],
    [
      "a context that goes uncharged",
      { freeBytes: 2 * GIB, grantedBytes: 2 * GIB },
      2566,
      "fail ok",
    ],
    ["a refusal that comes too soon", { grantedBytes: 512 * MIB }, 1030, "fail ok"],
    ["a total that NVML takes from elsewhere", { nvmlTotalBytes: 80 * GIB }, 1990, "ok fail"],
    ["PIDs that are not ours", {}, undefined, "ok ok skip"],
  ])("of %s", (_, changes, bookedMiB, statuses) => {
    const findings = judgeMemory(
      card(0, 80),
      { ...sound, ...changes },
      bookedMiB && bookedMiB * MIB,
    );
    expect(findings.map(({ status }) => status).join(" ")).toBe(statuses);
  });

  test("of a cap", () => {
    const statuses = [20, 45, 55, 70].map((share) => judgeCap(share).status);
    expect(statuses).toEqual(["warn", "ok", "ok", "fail"]);
  });

  test("of a kernel", () => {
    const releases = ["3.10.0-1160.el7", "4.9.0", "4.18.0-553.el8", "6.1.0", "10.0"];
    const statuses = releases.map((release) => checkKernel(release)[0].status);
    expect(statuses).toEqual(["warn", "warn", "ok", "ok", "ok"]);
  });
});
