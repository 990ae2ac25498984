// Maps the PIDs that the driver lists to their slices. The map is cached between the guard's
// checks, since rebuilding it twice a second would cost more than everything else the agent does.
import { readdirSync, readlinkSync, statSync } from "node:fs";
import { tolerate } from "../base/errors.js";
import { identify, type ProcessId, readProcFile } from "../linux/processes.js";
import { sliceOf } from "../slices/membership.js";
import { listSlices } from "../store/listing.js";
import { hostPaths } from "../store/paths.js";
import type { Slice } from "../store/records.js";

const GONE = ["ENOENT", "ESRCH"];
const DRIVER_NODE = /\/nvidia(ctl|\d+)\b/;

type Entry = Readonly<{
  /** The process that had the PID when the driver first listed it. */
  first: ProcessId | undefined;
  key: string | undefined;
}>;

export class ProcessTable {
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

  /** `listed` is every PID that the driver lists, on any GPU. */
  update(listed: ReadonlySet<number>): void {
    for (const pid of this.#entries.keys()) if (!listed.has(pid)) this.#entries.delete(pid);
    const newPids = [...listed].filter((pid) => !this.#entries.has(pid));
    if (newPids.length === 0) return;

    const { slices } = hostPaths(this.#stateDir);
    const changedMs = statSync(slices, { throwIfNoEntry: false })?.mtimeMs;
    const find = (pid: number): string | undefined => sliceOf(pid, this.#slices)?.key;
    // A slice's record is written just after its directory is made, so an unchanged mtime does not
    // rule out a new slice. Reload for a PID that matches no slice as well.
    if (changedMs !== this.#directoryChangedMs || !newPids.every(find)) this.reload();
    this.#directoryChangedMs = changedMs;
    for (const pid of newPids) this.#entries.set(pid, { first: identify(pid), key: find(pid) });
  }

  slice(key: string): Slice | undefined {
    return this.#byKey.get(key);
  }

  /** Cheap, but possibly stale: call confirm() before acting on it. */
  cachedSliceOf(pid: number): Slice | undefined {
    return this.#byKey.get(this.#entries.get(pid)?.key);
  }

  /**
   * The process, if it is in the slice now and its PID has not been reused. The driver
   * goes on listing a dead process's PID while a forked child keeps its memory.
   */
  confirm(pid: number, slice: Slice): ProcessId | undefined {
    const isMember = sliceOf(pid, this.#slices)?.key === slice.key;
    const now = identify(pid);
    const isSame = now?.startTicks === this.#entries.get(pid)?.first?.startTicks;
    return isMember && isSame ? now : undefined;
  }
}

/** A process that holds GPU memory has one of the driver's devices open or mapped. */
export function hasDriverOpen(pid: number): boolean {
  const directory = `/proc/${pid}/fd`;
  const isDriver = (fd: string): boolean =>
    DRIVER_NODE.test(tolerate(GONE, () => readlinkSync(`${directory}/${fd}`)) ?? "");
  return (
    (tolerate(GONE, () => readdirSync(directory)) ?? []).some(isDriver) ||
    DRIVER_NODE.test(readProcFile(pid, "maps") ?? "")
  );
}
