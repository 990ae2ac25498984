// Brings every slice's limits file in step with the records. The caller holds the state lock.
import { readFileSync, unlinkSync, writeFileSync } from "node:fs";
import { tolerate } from "../base/errors.js";
import { planSchedule } from "../policy/schedule.js";
import { rewriteLimits } from "./limits-file.js";
import { hostPaths, slicePaths } from "./paths.js";
import type { Slice } from "./records.js";

/**
 * A note of what each file holds spares opening those that stay the same. It is gone while files
 * are being written, so after a crash every one of them is checked.
 */
export function publishLimits(stateDir: string, slices: readonly Slice[]): void {
  const { published } = hostPaths(stateDir);
  const known = new Set(tolerate(["ENOENT"], () => readFileSync(published, "utf8"))?.split("\n"));
  tolerate(["ENOENT"], () => unlinkSync(published));

  const schedule = planSchedule(slices);
  const lines = slices.map((slice, index) => {
    const timings = schedule[index] ?? [];
    const line = JSON.stringify([slice.key, slice.gpus.map((gpu) => gpu.memoryBytes), timings]);
    if (!known.has(line)) {
      const { limits } = slicePaths(stateDir, slice.key);
      tolerate(["ENOENT"], () => rewriteLimits(limits, slice, timings));
    }
    return line;
  });
  if (lines.length === 0) return;
  tolerate(["ENOSPC", "EDQUOT"], () => writeFileSync(published, lines.join("\n"), { mode: 0o600 }));
}
