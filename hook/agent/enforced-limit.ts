// The most that a slice may hold in good faith. Lowering a limit takes nothing away, so the old
// one stands until the slice has been seen to rest under the new one.
import { statSync } from "node:fs";
import { slicePaths } from "../store/paths.js";
import type { Slice } from "../store/records.js";
import { readUsage } from "../store/usage-file.js";

/** Time for an allocation that was granted under the old limit to reach the driver's figure. */
const REST_MS = 3000;

/** One for each GPU of a slice. */
export class Ceiling {
  #revision: string | undefined;
  #underSinceMs: number | undefined;
  #hasSettled = false;

  /** `heldBytes` is the driver's figure. Null is no ceiling. */
  follow(stateDir: string, slice: Slice, place: number, heldBytes: number): number | null {
    const { memoryBytes = null, highestMemoryBytes = null } = slice.gpus[place] ?? {};
    if (memoryBytes === null || memoryBytes === highestMemoryBytes) return highestMemoryBytes;

    // A limit that was raised and lowered again between two rounds shows only in the file's date.
    const record = statSync(slicePaths(stateDir, slice.key).record, { throwIfNoEntry: false });
    const revision = `${memoryBytes} ${record?.ino} ${record?.mtimeMs}`;
    if (revision !== this.#revision) {
      this.#revision = revision;
      this.#underSinceMs = undefined;
      this.#hasSettled = false;
    }
    if (!this.#hasSettled) {
      const chargedBytes = readUsage(stateDir, slice)?.gpus[place]?.usedBytes ?? 0;
      const isUnder = Math.max(heldBytes, chargedBytes) <= memoryBytes;
      const nowMs = performance.now();
      this.#underSinceMs = isUnder ? (this.#underSinceMs ?? nowMs) : undefined;
      this.#hasSettled = nowMs - (this.#underSinceMs ?? nowMs) >= REST_MS;
    }
    return this.#hasSettled ? memoryBytes : highestMemoryBytes;
  }
}
