/*
 * The spool: entries on their way to the history directory. It is in the state directory, so that a
 * start or a stop never touches a disk that may be full or may hang.
 *
 *   spool/IDENTITY.ID.json  An entry. ID is the start of its owner's id.
 *   spool/due               Something has changed since the last save began.
 *   spool/failure           Why the last save failed.
 *   spool/lock              Held by the one process that saves.
 */
import {
  constants,
  existsSync,
  openSync,
  readdirSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { tolerate } from "../../base/errors.js";
import { readIfExists, withoutUmask, writeByRename } from "../../linux/files.js";
import { type Entry, identityOf } from "../../policy/history/entry.js";
import { ensureOwnDirectory } from "../lock.js";

/** Each takes a page of the state directory's tmpfs. */
const MAX_SPOOLED = 10_000;
const ABANDONED_MS = 60_000;

export type Spooled = Readonly<{
  entry: Entry;
  /** Set for a slice that was found dead: when that was, and its owner's scope. */
  found?: Readonly<{ atMs: number; scope: string | undefined }> | undefined;
}>;

const pathOf = (stateDir: string, name = ""): string => `${stateDir}/spool/${name}`;
const suffixOf = (id: string): string => `.${id.slice(0, 12).replace(/\W/g, "_")}.json`;
const nameOf = (entry: Entry): string => identityOf(entry) + suffixOf(entry.id);

function namesIn(stateDir: string, suffix: string): string[] {
  const names = tolerate(["ENOENT"], () => readdirSync(pathOf(stateDir))) ?? [];
  return names.filter((name) => name.endsWith(suffix));
}

export function prepareSpool(stateDir: string): void {
  withoutUmask(() => {
    for (const path of [stateDir, pathOf(stateDir)]) ensureOwnDirectory(path, 0o755);
  });
}

/** An entry that is there already stays. It was written nearer to the end, by a process since killed. */
export function addToSpool(stateDir: string, spooled: Spooled): void {
  prepareSpool(stateDir);
  if (existsSync(pathOf(stateDir, nameOf(spooled.entry)))) return;
  if (namesIn(stateDir, ".json").length >= MAX_SPOOLED) {
    throw new Error(`${MAX_SPOOLED} entries are already waiting to be saved`);
  }
  replaceInSpool(stateDir, spooled);
}

export function replaceInSpool(stateDir: string, spooled: Spooled): void {
  const path = pathOf(stateDir, nameOf(spooled.entry));
  withoutUmask(() => writeByRename(path, JSON.stringify(spooled), 0o644));
}

/** Needs no privilege. With an `id`, only the entries of owners that have it. */
export function readSpool(stateDir: string, id?: string): Spooled[] {
  return namesIn(stateDir, id === undefined ? ".json" : suffixOf(id))
    .flatMap((name) => {
      try {
        return JSON.parse(readIfExists(pathOf(stateDir, name))?.toString() ?? "") as Spooled;
      } catch {
        return []; // saved and removed since it was listed
      }
    })
    .filter(({ entry }) => id === undefined || entry.id === id)
    .sort((a, b) => a.entry.endMs - b.entry.endMs);
}

/** Also removes what killed writers left half-written. */
export function removeFromSpool(stateDir: string, entries: readonly Entry[]): void {
  const abandoned = namesIn(stateDir, ".new").filter((name) => {
    const stats = statSync(pathOf(stateDir, name), { throwIfNoEntry: false });
    return stats && Date.now() - stats.mtimeMs > ABANDONED_MS;
  });
  for (const name of [...entries.map(nameOf), ...abandoned]) {
    rmSync(pathOf(stateDir, name), { force: true });
  }
}

/** No other user can open it, and so none can hold it. */
export function openSaveLock(stateDir: string): number {
  return openSync(pathOf(stateDir, "lock"), constants.O_RDONLY | constants.O_CREAT, 0o600);
}

export function isSaveDue(stateDir: string): boolean {
  return existsSync(pathOf(stateDir, "due"));
}

export function setSaveDue(stateDir: string, isDue: boolean): void {
  if (isDue) writeFileSync(pathOf(stateDir, "due"), "");
  else rmSync(pathOf(stateDir, "due"), { force: true });
}

export function readSaveFailure(stateDir: string): string | undefined {
  return readIfExists(pathOf(stateDir, "failure"))?.toString();
}

export function setSaveFailure(stateDir: string, reason: string | undefined): void {
  if (reason === undefined) rmSync(pathOf(stateDir, "failure"), { force: true });
  else writeByRename(pathOf(stateDir, "failure"), reason, 0o644);
}
