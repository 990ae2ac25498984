import { expect, test } from "vitest";
import { outdatedGpus } from "../../../hook/slices/swap/outdated.js";

const slice = (key, uuids, more = {}) => ({
  key,
  state: "active",
  gpus: [...uuids].map((uuid) => ({ uuid, memoryBytes: 10 })),
  ...more,
});
const swapping = (key, uuids, swap = {}, more = {}) =>
  slice(key, uuids, { swap: { allowances: {}, ...swap }, ...more });

const OTHERS = [swapping("y", "bc"), swapping("z", "cd"), slice("r", "de")];
const PLANNED = [swapping("x", "a"), ...OTHERS];

test.each([
  ["nothing", PLANNED, ""],
  ["a start on another GPU", [...PLANNED, slice("new", "f")], "f"],
  ["a start on a swapping slice's GPU", [...PLANNED, slice("new", "a")], "a"],
  ["a slice that joins the queue", [...PLANNED, slice("new", "a", { state: "waiting" })], ""],
  ["an end", OTHERS, "a"],
  ["a suspend", [swapping("x", "a", {}, { state: "suspended" }), ...OTHERS], "a"],
  ["a resume", [swapping("x", "a", { isResuming: true }), ...OTHERS], "a"],
  ["a changed allowance", [swapping("x", "a", { allowances: { a: 1 } }), ...OTHERS], "a"],
  ["a start on GPUs that swapping slices link", [...PLANNED, slice("new", "b")], "bcd"],
  ["a start beside a reservation of several GPUs", [...PLANNED, slice("new", "e")], "e"],
])("after %s, a plan is out of date on the GPUs concerned and no others", (_, now, uuids) => {
  expect([...outdatedGpus(PLANNED, now)].sort().join("")).toBe(uuids);
});
