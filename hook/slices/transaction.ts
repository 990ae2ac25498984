// Every change to the stored slices runs in a transaction. It takes the state lock, removes the
// slices whose owners are dead, and ends by bringing all limits files in line with the records.
// So each transaction repairs whatever an earlier one left behind when it was killed.
import { openLog } from "../base/log.js";
import type { Config } from "../policy/config.js";
import { writeAllLimits } from "../store/limits-file.js";
import { readListing } from "../store/listing.js";
import { withStateLock } from "../store/lock.js";
import { type Slice, writeRecord } from "../store/records.js";
import { createSliceFiles, removeSliceFiles } from "../store/slice-files.js";

export class Transaction {
  /** The live slices, oldest first. */
  slices: readonly Slice[] = [];
  /** For the log, which is written after the lock is released. */
  readonly events: [event: string, slice: Slice][] = [];

  constructor(private readonly stateDir: string) {}

  add(slice: Slice): Slice {
    createSliceFiles(this.stateDir, slice);
    this.slices = [...this.slices, slice];
    this.events.push(["admitted", slice]);
    return slice;
  }

  replace(slice: Slice): Slice {
    writeRecord(this.stateDir, slice);
    this.slices = this.slices.map((each) => (each.key === slice.key ? slice : each));
    return slice;
  }

  /** `slice` is undefined for a directory that has no readable record. */
  remove(key: string, slice: Slice | undefined): void {
    removeSliceFiles(this.stateDir, key);
    this.slices = this.slices.filter((each) => each.key !== key);
    if (slice) this.events.push(["released", slice]);
  }
}

export function inTransaction<T>(config: Config, change: (transaction: Transaction) => T): T {
  const transaction = new Transaction(config.stateDir);
  try {
    return withStateLock(config.stateDir, () => {
      const { live, dead } = readListing(config.stateDir);
      for (const { key, slice } of dead) transaction.remove(key, slice);
      transaction.slices = live;
      try {
        return change(transaction);
      } finally {
        writeAllLimits(config.stateDir, transaction.slices);
      }
    });
  } finally {
    for (const [event, { key, engine, id, name, gpus }] of transaction.events) {
      openLog(config.logFile).info({ key, engine, id, name, gpus }, event);
    }
  }
}
