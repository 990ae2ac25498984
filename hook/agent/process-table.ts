// The slices, and whose each of the driver's PIDs is. Remembered between the guard's rounds,
// since reading it all twice a second would cost more than everything else the agent does.
import { statSync } from "node:fs";
import { identify, type ProcessId } from "../linux/processes.js";
import { sliceOf } from "../slices/membership.js";
import { listSlices } from "../store/listing.js";
import { hostPaths } from "../store/paths.js";
import type { Slice } from "../store/records.js";

type Entry = Readonly<{
  /** Who had the PID when the driver first listed it. */
  first: ProcessId | undefined;
  key: string | undefined;
}>;

export class Roster {
  readonly #stateDir: string;
  readonly #entries = new Map<number, Entry>();
  #slices: readonly Slice[] = [];
  #byKey = new Map<string | undefined, Slice>();
  #directoryChangedMs: number | undefined;

  constructor(stateDir: string) {
    this.#stateDir = stateDir;
  }

  reload(): void {
    this.#slices = listSlices(this.#stateDir);
    this.#byKey = new Map(this.#slices.map((slice) => [slice.key, slice]));
  }

  /** `listed` is every PID that the driver has, on any GPU. */
  follow(listed: ReadonlySet<number>): void {
    for (const pid of this.#entries.keys()) if (!listed.has(pid)) this.#entries.delete(pid);
    const newcomers = [...listed].filter((pid) => !this.#entries.has(pid));
    if (newcomers.length === 0) return;

    const { slices } = hostPaths(this.#stateDir);
    const changedMs = statSync(slices, { throwIfNoEntry: false })?.mtimeMs;
    const find = (pid: number): string | undefined => sliceOf(pid, this.#slices)?.key;
    // A slice's record is written a moment after its directory is made.
    if (changedMs !== this.#directoryChangedMs || !newcomers.every(find)) this.reload();
    this.#directoryChangedMs = changedMs;
    for (const pid of newcomers) this.#entries.set(pid, { first: identify(pid), key: find(pid) });
  }

  slice(key: string): Slice | undefined {
    return this.#byKey.get(key);
  }

  /** Cheap, and good enough to suspect a slice. */
  rememberedSliceOf(pid: number): Slice | undefined {
    return this.#byKey.get(this.#entries.get(pid)?.key);
  }

  /**
   * The process, if it is in the slice now and is still the one that the driver means. The driver
   * goes on listing a dead process's PID while a forked child keeps its memory.
   */
  confirm(pid: number, slice: Slice): ProcessId | undefined {
    const isMember = sliceOf(pid, this.#slices)?.key === slice.key;
    const now = identify(pid);
    const isSame = now?.startTicks === this.#entries.get(pid)?.first?.startTicks;
    return isMember && isSame ? now : undefined;
  }
}
