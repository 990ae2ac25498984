// Every change to the stored slices runs in a transaction. It takes the state lock, removes the
// slices whose owners are dead, and ends by bringing all limits files in line with the records.
// So each transaction repairs whatever an earlier one left behind when it was killed.
import { SliceError } from "../base/errors.js";
import { quote } from "../base/text.js";
import { openLog } from "../base/log.js";
import type { Config } from "../policy/config.js";
import { planSchedule } from "../policy/schedule.js";
import { encodeLimits, readLimits, writeAllLimits, writeLimits } from "../store/limits-file.js";
import { readListing, type UnrecordedSlice } from "../store/listing.js";
import { withStateLock, withStateLockIfFree } from "../store/lock.js";
import { setQueueMarker } from "../store/queue-files.js";
import { withoutRaise } from "../store/raising.js";
import { type Slice, type StoredGrant, writeRecord } from "../store/records.js";
import { writeScanMarker } from "../store/scan-marker.js";
import { createSliceFiles, keepSliceDirectory, removeSliceFiles } from "../store/slice-files.js";
import { logHistoryFailure, recordEnd, saveInBackground } from "./history/record.js";
import { explainUnrecorded } from "./record-problems.js";

export class Transaction {
  /** The live slices, oldest first. */
  slices: readonly Slice[] = [];
  /** For the log, which is written after the lock is released. */
  readonly events: [event: string, slice: Slice][] = [];
  historyFailure: unknown;

  #unrecorded: readonly UnrecordedSlice[] = [];

  constructor(private readonly stateDir: string) {}

  /** The caller holds the state lock. */
  run<T>(change: (transaction: Transaction) => T): T {
    const { live, dead, unrecorded, hasSearched } = readListing(this.stateDir, {
      searchForLost: true,
    });
    for (const { key, slice } of dead) this.remove(key, slice, { wasFoundDead: true });
    for (const { key } of unrecorded) keepSliceDirectory(this.stateDir, key);
    if (hasSearched) writeScanMarker(this.stateDir);
    this.slices = live;
    this.#unrecorded = unrecorded;
    for (const slice of live) if (slice.pending) this.replace({ ...slice, pending: undefined });
    for (const slice of this.slices) {
      if (slice.raising && slice.raising.untilMs < Date.now()) this.replace(withoutRaise(slice));
    }
    try {
      return change(this);
    } finally {
      writeAllLimits(this.stateDir, this.slices);
    }
  }

  /** Call this before reserving anything: `slices` is all that is reserved only if it passes. */
  checkAllRecorded(): void {
    if (this.#unrecorded.length === 0) return;
    const { problem, remedy } = explainUnrecorded(this.stateDir, this.#unrecorded);
    throw new SliceError("HOST_FAULT", `cannot tell what is free, because ${problem}`, remedy);
  }

  add(slice: Slice): Slice {
    if (slice.waiting) setQueueMarker(this.stateDir, true);
    createSliceFiles(this.stateDir, slice);
    this.slices = [...this.slices, slice];
    this.events.push([slice.waiting ? "queued" : "admitted", slice]);
    return slice;
  }

  /** For changes to anything but the limits of an active slice. */
  replace(slice: Slice): Slice {
    writeRecord(this.stateDir, slice);
    this.slices = this.slices.map((each) => (each.key === slice.key ? slice : each));
    return slice;
  }

  /**
   * The record and the limits file cannot be written in one step. So the record first announces the
   * change, and the write to the limits file commits it, for running processes and listings alike.
   */
  changeLimits(slice: Slice, gpus: readonly StoredGrant[]): Slice {
    const changed = { ...slice, gpus };
    const before = readLimits(this.stateDir, slice.key);
    if (!before) {
      const problem = `the limits file of ${quote(slice.name)} has been removed from ${this.stateDir}`;
      throw new SliceError("HOST_FAULT", problem, "restart it with the new limits");
    }
    const slices = this.slices.map((each) => (each.key === slice.key ? changed : each));
    const timings = planSchedule(slices)[slices.indexOf(changed)] ?? [];
    const limits = encodeLimits(changed, timings, before);
    writeRecord(this.stateDir, { ...slice, pending: { gpus, limits: limits.toString("base64") } });
    writeLimits(this.stateDir, slice.key, limits);
    this.slices = slices;
    return this.replace(changed);
  }

  /** `slice` is undefined for a directory that has no readable record. */
  remove(key: string, slice: Slice | undefined, { wasFoundDead = false } = {}): void {
    const failure = slice && recordEnd(this.stateDir, slice, wasFoundDead);
    this.historyFailure ??= failure;
    removeSliceFiles(this.stateDir, key);
    this.slices = this.slices.filter((each) => each.key !== key);
    if (slice) this.events.push(["released", slice]);
  }
}

export function inTransaction<T>(config: Config, change: (transaction: Transaction) => T): T {
  return withLogging(config, (transaction) =>
    withStateLock(config.stateDir, () => transaction.run(change)),
  );
}

/** Does nothing if the lock is taken, for work that can be left to a later transaction. */
export function inTransactionIfFree(
  config: Config,
  change: (transaction: Transaction) => void = () => undefined,
): void {
  withLogging(config, (transaction) =>
    withStateLockIfFree(config.stateDir, () => transaction.run(change)),
  );
}

function withLogging<T>(config: Config, use: (transaction: Transaction) => T): T {
  const transaction = new Transaction(config.stateDir);
  try {
    return use(transaction);
  } finally {
    for (const [event, slice] of transaction.events) {
      const { key, engine, id, name, user, createdAt, admittedAt, gpus, noSwapReason } = slice;
      openLog(config.logFile).info(
        {
          key,
          engine,
          id,
          name,
          user,
          createdAt,
          admittedAt,
          gpus,
          swap: slice.swap && true,
          noSwapReason,
        },
        event,
      );
    }
    const { events, historyFailure } = transaction;
    if (historyFailure) logHistoryFailure(config, historyFailure);
    // The host may be shutting down, so an end is saved without delay, unless a start is under way.
    const hasOnlyEnds = events.every(([event]) => event === "released");
    if (events.length > 0) saveInBackground(config, hasOnlyEnds ? "now" : "soon");
  }
}
