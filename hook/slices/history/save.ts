// Moves the spool to the history directory, and writes a checkpoint of the slices that still run.
// It never takes the state lock. Killed at any step, it leaves what the next save can finish.
import { closeSync, existsSync, mkdirSync } from "node:fs";
import { dirname } from "node:path";
import { messageOf } from "../../base/errors.js";
import { tryLockFile } from "../../linux/locks.js";
import { type Entry, identityOf, isOpen } from "../../policy/history/entry.js";
import { writeCheckpoint } from "../../store/history/checkpoints.js";
import * as segments from "../../store/history/segments.js";
import * as spool from "../../store/history/spool.js";
import { listSlices } from "../../store/listing.js";
import { ensureOwnDirectory } from "../../store/lock.js";
import { slicePaths } from "../../store/paths.js";
import { markSeen } from "../../store/records.js";
import { readUnsaved, type Unsaved } from "./read.js";
import { CONFIRM_WITHIN_MS, type HistoryConfig, logHistoryFailure } from "./record.js";

/** `heldLock` is a descriptor that has the save lock. */
export function saveWhileDue(config: HistoryConfig, heldLock: number): void {
  const { stateDir } = config;
  process.umask(0o022);
  let lock = heldLock;
  do {
    spool.setSaveDue(stateDir, false);
    try {
      save(config);
      spool.setSaveFailure(stateDir, undefined);
    } catch (error) {
      if (spool.readSaveFailure(stateDir) !== messageOf(error)) logHistoryFailure(config, error);
      spool.setSaveFailure(stateDir, messageOf(error));
    }
    // Others set `due` and then try the lock. Doing the reverse here means that no change is missed.
    closeSync(lock);
    lock = spool.openSaveLock(stateDir);
  } while (spool.isSaveDue(stateDir) && tryLockFile(lock));
}

function save(config: HistoryConfig): void {
  const { stateDir, historyDir, historyBytes } = config;
  const startedMs = Date.now();
  for (const { key } of listSlices(stateDir)) markSeen(stateDir, key, startedMs);
  mkdirSync(dirname(historyDir), { recursive: true });
  ensureOwnDirectory(historyDir, 0o755);

  const unsaved = [...readUnsaved(config).values()];
  const final = unsaved.filter((each) => isFinal(stateDir, each, startedMs)).map(entryIn);
  const saved = segments.appendEntries(
    historyDir,
    final.sort((a, b) => a.endMs - b.endMs),
  );
  const isSaved = (entry: Entry): boolean => !isOpen(entry) && saved.has(identityOf(entry));
  writeCheckpoint(
    config,
    unsaved.map(entryIn).filter((entry) => !isSaved(entry)),
  );
  spool.removeFromSpool(stateDir, final);
  segments.closeSegmentIfFull(historyDir, historyBytes);
  segments.removeOldestSegments(historyDir, historyBytes);
}

function entryIn({ entry }: Unsaved): Entry {
  return entry;
}

/** While its record exists, a slice may be spooled again. One found dead may yet be confirmed. */
function isFinal(stateDir: string, { place, entry, found }: Unsaved, nowMs: number): boolean {
  if (place !== "spool") return place === "checkpoint";
  if (found && Math.abs(nowMs - found.atMs) < 2 * CONFIRM_WITHIN_MS) return false;
  return !existsSync(slicePaths(stateDir, entry.key).record);
}
