import { expect, test } from "vitest";
import { MIB } from "../../../hook/base/units.js";
import { evaluateRoundTrip, type RoundTrip } from "../../../hook/doctor/swap-result.js";

const GPU = { uuid: "GPU-a", index: 1, totalBytes: 0, usableBytes: 0 };
const out = { problem: undefined, swappedBytes: 540 * MIB, driverBytes: 106 * MIB };
const back = { problem: undefined, swappedBytes: 0, driverBytes: 646 * MIB };
const GOOD: RoundTrip = { driverBytesBefore: 646 * MIB, out, back, isIntact: true };

test.each<[string, Partial<RoundTrip>, string, RegExp]>([
  ["a round trip", {}, "ok", /GPU 1 .* 540 MiB .* intact; .* 646 MiB, then 106 MiB, then 646 MiB$/],
  ["a changed pattern", { isIntact: false }, "fail", /came back changed/],
  ["memory that stays in use", { out: { ...out, driverBytes: 600 * MIB } }, "fail", /not freed/],
  ["memory that stays out", { back: { ...back, driverBytes: 106 * MIB } }, "fail", /not return/],
  ["a pattern that stays", { out: { ...out, swappedBytes: 64 * MIB } }, "fail", /only 64 MiB/],
  ["a failed test", { out: { ...out, problem: "test-failed" } }, "fail", /moved out: a test/],
  ["a failed return", { back: { ...back, problem: "driver-failed" } }, "fail", /moved back: a dr/],
  ["a lack of RAM", { out: { ...out, problem: "no-host-memory" } }, "skip", /too little free RAM/],
  [
    "a lack of RAM that changes the pattern",
    { out: { ...out, problem: "no-host-memory" }, isIntact: false },
    "fail",
    /came back changed/,
  ],
  ["an unlisted probe", { driverBytesBefore: undefined }, "warn", /did not list the probe/],
])("the result of %s", (_, change, status, detail) => {
  expect(evaluateRoundTrip(GPU, { ...GOOD, ...change })).toMatchObject({
    check: "swap",
    status,
    detail: expect.stringMatching(detail),
  });
});
