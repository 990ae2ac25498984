import { describe, expect, test } from "vitest";
import {
  evaluateCap,
  evaluateMemory,
  evaluatePriority,
} from "../../../hook/doctor/proof-result.js";
import { checkKernel } from "../../../hook/doctor/system.js";
import { GIB, MIB } from "../../../hook/base/units.js";

const GPU = { index: 0, uuid: "GPU-0", totalBytes: 80 * GIB, usableBytes: 80 * GIB };

describe("the doctor's evaluation", () => {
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
  ])("of %s", (_, changes, driverMiB, statuses) => {
    const findings = evaluateMemory(GPU, { ...sound, ...changes }, driverMiB && driverMiB * MIB);
    expect(findings.map(({ status }) => status).join(" ")).toBe(statuses);
  });

  test("of a cap", () => {
    const statuses = [20, 45, 55, 70].map((share) => evaluateCap(share).status);
    expect(statuses).toEqual(["warn", "ok", "ok", "fail"]);
  });

  test("of priority, which a host that is short of CPU time cannot disprove", () => {
    const runs = [
      [3, 900],
      [3, 200],
      [45, 750],
      [55, 200],
    ];
    const statuses = runs.map(([percent, tokens]) => evaluatePriority(percent, tokens).status);
    expect(statuses).toEqual(["ok", "ok", "fail", "warn"]);
  });

  test("of a kernel", () => {
    const releases = ["3.10.0-1160.el7", "4.9.0", "4.18.0-553.el8", "6.1.0", "10.0"];
    const statuses = releases.map((release) => checkKernel(release)[0].status);
    expect(statuses).toEqual(["warn", "warn", "ok", "ok", "ok"]);
  });
});
