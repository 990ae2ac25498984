// Tracks which memory limit the guard enforces on a slice. Lowering a limit frees no memory, so a
// slice may rightly hold more than its new limit. The guard therefore enforces the highest limit
// that the slice ever had, until its usage has stayed under the current one for SETTLE_MS.
import type { Slice } from "../store/records.js";
import { readUsage } from "../store/usage-file.js";

/** Time for an allocation that was granted under the old limit to show in the driver's count. */
const SETTLE_MS = 3000;

/** One for each GPU of a slice. */
export class EnforcedLimit {
  #revision: string | undefined;
  #underSinceMs: number | undefined;
  #hasSettled = false;

  /** Returns the limit to enforce now, or null for none. `heldBytes` is the driver's count. */
  update(stateDir: string, slice: Slice, position: number, heldBytes: number): number | null {
    const grant = slice.gpus[position];
    const { memoryBytes = null, highestMemoryBytes = null } = grant ?? {};
    if (memoryBytes === null || memoryBytes === highestMemoryBytes) return highestMemoryBytes;

    // A limit that was raised and lowered again between two checks shows only in the resize's time.
    const [resizedMs] = grant?.earlierLimits?.at(-1) ?? [];
    const revision = `${memoryBytes} ${resizedMs}`;
    if (revision !== this.#revision) {
      this.#revision = revision;
      this.#underSinceMs = undefined;
      this.#hasSettled = false;
    }
    if (!this.#hasSettled) {
      const chargedBytes = readUsage(stateDir, slice)?.gpus[position]?.usedBytes ?? 0;
      const isUnder = Math.max(heldBytes, chargedBytes) <= memoryBytes;
      const nowMs = performance.now();
      this.#underSinceMs = isUnder ? (this.#underSinceMs ?? nowMs) : undefined;
      this.#hasSettled = nowMs - (this.#underSinceMs ?? nowMs) >= SETTLE_MS;
    }
    return this.#hasSettled ? memoryBytes : highestMemoryBytes;
  }
}
