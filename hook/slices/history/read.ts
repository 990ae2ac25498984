// Reads the whole history, each slice once. Needs no privilege and takes no lock.
//
// An entry moves from the record to the spool to a segment, and is written to the next place before
// it leaves the last. Reading in the same order therefore misses nothing, and the later place wins.
// The checkpoints are read first, and count only for slices of which nothing else is left.
import { messageOf, SliceError } from "../../base/errors.js";
import { type Entry, identityOf } from "../../policy/history/entry.js";
import { type Directories, readCheckpoints } from "../../store/history/checkpoints.js";
import { Skipped } from "../../store/history/lines.js";
import { readSegment, segmentNumbers } from "../../store/history/segments.js";
import { readSaveFailure, readSpool, type Spooled } from "../../store/history/spool.js";
import { readListing } from "../../store/listing.js";
import { entryOfDead, entryOfLive } from "./entries.js";

/** An entry that may be in no segment yet. */
export type Unsaved = Spooled & Readonly<{ place: "checkpoint" | "record" | "spool" }>;

/** By identity. */
export function readUnsaved(config: Directories, skipped?: Skipped): Map<string, Unsaved> {
  const { stateDir } = config;
  const unsaved = new Map<string, Unsaved>();
  const add = (place: Unsaved["place"], { entry, found }: Spooled): void => {
    const identity = identityOf(entry);
    unsaved.set(identity, {
      place,
      found,
      entry: withUsageOf(entry, unsaved.get(identity)?.entry),
    });
  };
  for (const entry of readCheckpoints(config, skipped)) add("checkpoint", { entry });
  const { live, dead } = readListing(stateDir);
  for (const { slice } of dead) if (slice) add("record", { entry: entryOfDead(stateDir, slice) });
  for (const slice of live) add("record", { entry: entryOfLive(stateDir, slice) });
  for (const spooled of readSpool(stateDir)) add("spool", spooled);
  return unsaved;
}

/** A record on disk outlasts a reboot, but its usage file does not. */
function withUsageOf(entry: Entry, earlier: Entry | undefined): Entry {
  if (!earlier) return entry;
  const gpus = entry.gpus.map((gpu, position) => ({
    ...gpu,
    selfReported: gpu.selfReported ?? earlier.gpus[position]?.selfReported,
  }));
  const swap = entry.swap?.selfReported ? entry.swap : (earlier.swap ?? entry.swap);
  return { ...entry, gpus, swap };
}

/** Goes through the entries once, holding one segment at a time. */
export class HistoryReader implements Iterable<Entry> {
  readonly #skipped = new Skipped();
  #removedBeforeMs: number | undefined;

  constructor(
    private readonly config: Directories,
    private readonly sinceMs: number,
  ) {}

  *[Symbol.iterator](): Generator<Entry> {
    const { historyDir } = this.config;
    const unsaved = this.#explained(() => readUnsaved(this.config, this.#skipped));
    const unsavedKeys = new Set([...unsaved.values()].map(({ entry }) => entry.key));
    const numbers = this.#explained(() => segmentNumbers(historyDir));
    for (const number of numbers) {
      const entries = this.#explained(() =>
        readSegment(historyDir, number, this.sinceMs, this.#skipped),
      );
      if (number === numbers[0] && number > 1) this.#removedBeforeMs = entries[0]?.endMs;
      for (const entry of entries) {
        if (unsavedKeys.has(entry.key)) unsaved.delete(identityOf(entry));
        yield entry;
      }
    }
    yield* [...unsaved.values()].map(({ entry }) => entry).sort((a, b) => a.endMs - b.endMs);
  }

  /** Why the entries that were read may not be all. */
  warnings(): string[] {
    const { stateDir, historyDir } = this.config;
    const { damagedLines, laterVersionLines, damagedFiles } = this.#skipped;
    const removedMs = this.#removedBeforeMs;
    const failure = readSaveFailure(stateDir);
    return [
      removedMs !== undefined &&
        removedMs > this.sinceMs &&
        `slices that ended before ${new Date(removedMs).toISOString()} have been removed from the history; raise historySize to keep more`,
      damagedLines > 0 && `left out ${damagedLines} damaged line(s) in ${historyDir}`,
      laterVersionLines > 0 &&
        `left out ${laterVersionLines} line(s) from a later version of gpuslice; use that version`,
      ...damagedFiles.map((path) => `left out ${path}, which is damaged; restore it or remove it`),
      failure !== undefined &&
        `the history cannot be saved in ${historyDir} (${failure}); until that is fixed, a reboot loses the latest entries`,
    ].filter((warning) => warning !== false);
  }

  #explained<T>(read: () => T): T {
    try {
      return read();
    } catch (cause) {
      if (cause instanceof SliceError) throw cause;
      const problem = `cannot read the history in ${this.config.historyDir} (${messageOf(cause)})`;
      const remedy = "historyDir in gpuslice's configuration must be a directory that you may read";
      throw new SliceError("HOST_FAULT", problem, remedy, { cause });
    }
  }
}
