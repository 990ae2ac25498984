// Puts ends and refusals in the spool, and has another process save them. This is all of the
// history that a start or a stop waits for, and none of it can fail one.
import { closeSync, existsSync } from "node:fs";
import { isSea } from "node:sea";
import { messageOf, SliceError } from "../../base/errors.js";
import { openLog } from "../../base/log.js";
import { startInBackground } from "../../linux/background.js";
import { tryLockFile } from "../../linux/locks.js";
import { isHostRoot } from "../../linux/privileges.js";
import type { Config } from "../../policy/config.js";
import { type Entry, HISTORY_VERSION } from "../../policy/history/entry.js";
import * as spool from "../../store/history/spool.js";
import { MAX_NAME_CHARS, newKey, type Owner, type Slice } from "../../store/records.js";
import { entryOf, entryOfDead } from "./entries.js";

/** How long after a slice was found dead its poststop hook may still say that it had just ended. */
export const CONFIRM_WITHIN_MS = 60_000;
/** Lets a container finish starting before the save competes with it, and makes one save of a burst. */
const START_DELAY_SECONDS = 1;

export type HistoryConfig = Pick<Config, "stateDir" | "logFile" | "historyDir" | "historyBytes">;

/** Call it under the state lock, before the record is removed. It returns its failure for the log. */
export function recordEnd(stateDir: string, slice: Slice, wasFoundDead: boolean): unknown {
  try {
    spool.addToSpool(
      stateDir,
      wasFoundDead
        ? { entry: entryOfDead(stateDir, slice), found: { atMs: Date.now(), scope: slice.scope } }
        : { entry: entryOf(stateDir, slice, "released") },
    );
    return undefined;
  } catch (error) {
    return error;
  }
}

/**
 * A container is dead before its poststop hook runs, so any process may have found and removed its
 * slice. That the hook runs now shows that the container had only just ended.
 */
export function confirmEnd(config: HistoryConfig, id: string, scope: string): void {
  withoutFailing(config, () => {
    for (const { entry, found } of spool.readSpool(config.stateDir, id)) {
      if (found?.scope !== scope || entry.end !== "unobserved") continue;
      if (Date.now() - found.atMs > CONFIRM_WITHIN_MS) continue;
      const endMs = Math.max(entry.endMs, found.atMs);
      spool.replaceInSpool(config.stateDir, { entry: { ...entry, end: "released", endMs } });
      saveInBackground(config, "now");
    }
  });
}

/** Only refusals for lack of room or quota count, and not malformed requests or faults of the host. */
export function recordRefusal(
  config: HistoryConfig,
  { owner, user }: Readonly<{ owner: Owner; user?: string | undefined }>,
  error: unknown,
): void {
  const isRefusal = error instanceof SliceError && /^OVER_(CAPACITY|QUOTA)$/.test(error.code);
  if (!isRefusal || !isHostRoot()) return;
  const nowMs = Date.now();
  const entry: Entry = {
    ...{ version: HISTORY_VERSION, key: newKey([]), engine: owner.engine, id: owner.id },
    ...{ name: owner.name.slice(0, MAX_NAME_CHARS), user },
    ...{ createdMs: nowMs, startMs: null, endMs: nowMs, end: "refused", gpus: [] },
  };
  withoutFailing(config, () => spool.addToSpool(config.stateDir, { entry }));
  saveInBackground(config, "soon");
}

/**
 * Starts `gpuslice save-history` and hands it the save lock. If one has the lock already, it will
 * find the spool marked as due. So a disk that hangs holds up one process, and no container.
 */
export function saveInBackground(config: HistoryConfig, when: "now" | "soon"): void {
  const { stateDir, logFile, historyDir, historyBytes } = config;
  if (!isSea()) return; // process.execPath is plain Node
  withoutFailing(config, () => {
    if (!existsSync(stateDir)) return; // no slice has been made since the host started
    spool.prepareSpool(stateDir);
    spool.setSaveDue(stateDir, true);
    const lock = spool.openSaveLock(stateDir);
    try {
      if (!tryLockFile(lock)) return;
      const settings = JSON.stringify({ stateDir, logFile, historyDir, historyBytes });
      const delaySeconds = when === "now" ? 0 : START_DELAY_SECONDS;
      startInBackground([process.execPath, "save-history", settings], delaySeconds, lock);
    } finally {
      closeSync(lock);
    }
  });
}

export function logHistoryFailure({ logFile }: HistoryConfig, error: unknown): void {
  openLog(logFile).warn(`cannot write the history: ${messageOf(error)}`);
}

function withoutFailing(config: HistoryConfig, action: () => void): void {
  try {
    action();
  } catch (error) {
    logHistoryFailure(config, error);
  }
}
