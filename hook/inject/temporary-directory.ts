// Temporary directories for the files of a slice whose owner cannot mount: finds a place for one, and
// removes those of commands that have ended.
import * as fs from "node:fs";
import { basename, dirname } from "node:path";
import { messageOf, SliceError, tolerate } from "../base/errors.js";
import { withoutUmask } from "../linux/files.js";
import { processView } from "../linux/process-view.js";
import { allPids, isRunning, type ProcessId, readProcFile } from "../linux/processes.js";

/** The owner's PID, start time and PID namespace. Older names lack the last. */
const OWNER = /^gpuslice-run-(\d+)-(\d+)-(?:(\d+)-)?/;

/** For the message that is given when no place will do. */
export type Purpose = Readonly<{ what: string; remedy: string }>;

export function prefixOf({ pid, startTicks }: ProcessId): string {
  return `gpuslice-run-${pid}-${startTicks}-${ownPidNamespace()}-`;
}

/** Tries one place after another until `fill` succeeds. A SliceError from it ends the search. */
export function makeTemporaryDirectory(
  prefix: string,
  { what, remedy }: Purpose,
  fill: (directory: string) => void,
): string {
  const { TMPDIR = "", HOME = "" } = process.env;
  const places = [TMPDIR, "/tmp", "/var/tmp", "/dev/shm", HOME];
  const failures = new Map<string, string>();
  // The loader splits its list at blanks and colons, and expands "$".
  for (const place of places.filter((path) => /^\/[^\s:$]*$/.test(path))) {
    let top: string | undefined;
    try {
      removeAbandoned(place);
      top = fs.mkdtempSync(`${place}/${prefix}`);
      const directory = process.geteuid?.() === 0 ? shareWithOtherUsers(top) : top;
      withoutUmask(() => fill(directory));
      return directory;
    } catch (error) {
      if (top) fs.rmSync(top, { recursive: true, force: true });
      if (error instanceof SliceError) throw error;
      failures.set(place, messageOf(error));
    }
  }
  const [first] = failures;
  const problem = `found no place for ${what} in ${[...failures.keys()].join(", ")} (${first?.join(": ")})`;
  throw new SliceError("HOST_FAULT", problem, remedy);
}

export function removeTemporaryDirectory(directory: string): void {
  // Root's files are one level further down.
  const top = [directory, dirname(directory)].find((path) => OWNER.test(basename(path)));
  if (top) fs.rmSync(top, { recursive: true, force: true });
}

/**
 * Root's command may change its user, and must still reach the files. They go in a directory whose
 * name is known only to the processes that have it in LD_PRELOAD.
 */
function shareWithOtherUsers(directory: string): string {
  const hidden = `${directory}/${crypto.randomUUID()}`;
  withoutUmask(() => fs.mkdirSync(hidden, { mode: 0o755 }));
  fs.chmodSync(directory, 0o711);
  return hidden;
}

/** This process executes the command and never returns, so a later run removes its directories. */
function removeAbandoned(place: string): void {
  const ended = (tolerate(["EACCES"], () => fs.readdirSync(place)) ?? []).filter((name) => {
    const [, pid, startTicks, namespace = ownPidNamespace()] = OWNER.exec(name) ?? [];
    if (namespace !== ownPidNamespace()) return false; // its processes may be out of sight
    if (!pid || isRunning({ pid: Number(pid), startTicks: Number(startTicks) })) return false;
    const stats = fs.lstatSync(`${place}/${name}`, { throwIfNoEntry: false });
    return stats?.isDirectory() && stats.uid === process.geteuid?.();
  });
  // A program that sets its process title overwrites its environment, but still maps the limiter.
  const unused = notMentionedIn("maps", notMentionedIn("environ", ended));
  for (const name of unused) fs.rmSync(`${place}/${name}`, { recursive: true, force: true });
}

function ownPidNamespace(): string {
  return String(processView().pidNamespace ?? 0);
}

/** A process names only the limiter's directory, and that keeps all directories of the same owner. */
function notMentionedIn(procFile: string, names: string[]): string[] {
  let left = names;
  for (const pid of names.length > 0 ? allPids() : []) {
    const text = readProcFile(pid, procFile) ?? "";
    left = left.filter((name) => !text.includes(OWNER.exec(name)?.[0] ?? name));
  }
  return left;
}
