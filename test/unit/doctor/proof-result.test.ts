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

  test.each([
    ["a low load at 20%", [1000, 50], [1000, 50], "ok"],
    ["one above that", [1000, 51], [1000, 51], "fail"],
    ["one that ran only while the stream stalled", [500, 2], [1000, 170], "ok"],
    ["one that ran while the stream was steady", [500, 35], [1000, 40], "fail"],
    ["one that ran for its guaranteed 60 ms in the least steady time", [500, 15], [1000, 15], "ok"],
    ["one that yielded even to an uneven stream", [0, 0], [8000, 100], "ok"],
    ["a host too short of CPU time to tell", [499, 0], [8000, 1000], "warn"],
  ])("of priority, with %s", (_, steady, overall, status) => {
    const progress = ([ms, kernels]: number[]) => ({ ms, kernels });
    const low = { steady: progress(steady), overall: progress(overall) };
    expect(evaluatePriority(low, 250).status).toBe(status);
  });

  test("of priority, where only a limiter's fault tells that a load did not yield", () => {
    const low = (kernels) => ({ steady: { ms: 0, kernels: 0 }, overall: { ms: 1000, kernels } });
    expect(evaluatePriority(low(200), 250, "no put pointers")).toMatchObject({
      status: "fail",
      detail: expect.stringContaining("no put pointers"),
    });
    expect(evaluatePriority(low(5), 250, "no put pointers").status).toBe("ok");
  });

  test("of a kernel", () => {
    const releases = ["3.10.0-1160.el7", "4.9.0", "4.18.0-553.el8", "6.1.0", "10.0"];
    const statuses = releases.map((release) => checkKernel(release)[0].status);
    expect(statuses).toEqual(["warn", "warn", "ok", "ok", "ok"]);
  });
});
