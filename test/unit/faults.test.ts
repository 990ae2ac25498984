import { expect, test } from "vitest";
import { describeFaults } from "../../hook/store/faults.js";

const minutesAgo = (minutes: number) => (Date.now() - minutes * 60_000) * 1e6;

test.each([
  ["nine minutes ago", minutesAgo(9), true],
  ["eleven minutes ago", minutesAgo(11), false],
  ["by a limiter that records no time", 0, true],
])("a call that was refused %s", (_, refusedNs, isFault) => {
  const { fault, lastRefusal } = describeFaults(4, refusedNs, 0);
  expect(lastRefusal).toMatch(/not part of the slice/);
  expect(fault).toBe(isFault ? lastRefusal : null);
});

test("several faults are each named once", () => {
  expect(describeFaults(5, 0, 31).fault?.split("; ")).toEqual([
    expect.stringContaining("pause"),
    expect.stringContaining("weights"),
    expect.stringContaining("metering"),
  ]);
});
