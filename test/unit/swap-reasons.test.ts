import { expect, test } from "vitest";
import { swapReasonOf } from "../../hook/slices/swap/reasons.js";

const NOW_MS = 100_000;

test.each([
  [false, 10_000, "waiting for room: other slices are moving out"],
  [true, 100, "running from host RAM: other slices are moving out"],
  [true, 30_000, "running from host RAM: the agent is not running, or cannot read the driver"],
])(
  "in a handover, from host RAM %s, %i ms after the agent's last word",
  (fromHost, agoMs, text) => {
    const slice = { state: "active", swap: { reason: { cause: "moving" } } };
    const usage = {
      any: { waiting: true, fromHost },
      waitingSinceNs: 1e6,
      keepWaitingNs: (NOW_MS - agoMs) * 1e6,
    };
    expect(swapReasonOf(slice, usage, NOW_MS)).toBe(text);
  },
);
