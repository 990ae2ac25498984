import { expect, test } from "vitest";
import { addTrial, NO_PROGRESS } from "../../../hook/doctor/steady-time.js";

const every = (stepMs: number, fromMs: number, toMs: number) =>
  Array.from({ length: Math.floor((toMs - fromMs) / stepMs) + 1 }, (_, i) => fromMs + i * stepMs);

const trial = (launchesMs: number[], lowEndsMs: number[], earlier = NO_PROGRESS) =>
  addTrial(earlier, { batchEndsMs: launchesMs }, { fromMs: 0, toMs: 1000, batchEndsMs: lowEndsMs });

test("a low load that does not yield has its kernels counted", () => {
  expect(trial(every(1, 0, 1000), every(4, 0, 1000))).toEqual({
    steady: { ms: 975, kernels: 244 },
    overall: { ms: 1000, kernels: 250 },
  });
});

test("a stall of the stream, and the first 25 ms after it, are not steady time", () => {
  const launches = [...every(1, 0, 200), ...every(1, 800, 1000)];
  expect(trial(launches, every(4, 204, 824)).steady).toEqual({ ms: 350, kernels: 0 });
  expect(trial(launches, every(4, 204, 832)).steady.kernels).toBe(2);
});

test("short bursts are not steady time, however many kernels they have in all", () => {
  const launches = every(23, 0, 970).flatMap((fromMs) => every(1, fromMs, fromMs + 20));
  expect(trial(launches, every(4, 0, 1000)).steady).toEqual({ ms: 0, kernels: 0 });
});

test("only the time for which the low load was measured counts", () => {
  expect(trial(every(1, -500, 100), []).steady.ms).toBe(100);
  expect(trial(every(1, 900, 1500), []).steady.ms).toBe(75);
});

test("a later trial cannot undo an earlier one", () => {
  const first = trial(every(1, 0, 225), every(4, 0, 1000));
  expect(trial(every(1, 0, 125), [], first)).toEqual({
    steady: { ms: 300, kernels: 50 },
    overall: { ms: 2000, kernels: 250 },
  });
});
