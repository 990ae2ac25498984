// Injects the limiter for a user who cannot mount: the slice's files go in a temporary directory,
// and LD_PRELOAD points into it.
import * as fs from "node:fs";
import { messageOf, SliceError, tolerate } from "../base/errors.js";
import { passOnDescriptor } from "../linux/exec.js";
import { withoutUmask } from "../linux/files.js";
import { processView } from "../linux/process-view.js";
import { allPids, isRunning, type ProcessId, readProcFile } from "../linux/processes.js";
import { priorityOf } from "../policy/priority.js";
import { planSchedule } from "../policy/schedule.js";
import { encodeLimits } from "../store/limits-file.js";
import { hostPaths, slicePaths } from "../store/paths.js";
import type { Slice } from "../store/records.js";
import { createUsageFile } from "../store/usage-file.js";
import { takeCallersLock, writableUsagePath } from "../store/user-files.js";
import { limiterEntry, PRESENCE_NAME, writeLimiter } from "./layout.js";

/** The owner's PID, start time and PID namespace. Older names lack the last. */
const NAME = /^gpuslice-run-(\d+)-(\d+)-(?:(\d+)-)?/;

/** Puts `limits` and `usage` in the directory. */
type PlaceRegion = (directory: string) => void;

/**
 * Limits the programs that this process starts from now on, by a slice that the agent has stored. The
 * limiter is a copy even so: a program that outlasts the slice finds it, and is refused all memory.
 */
export function preloadStoredSlice(stateDir: string, slice: Slice, self: ProcessId): void {
  // The lock, and the key in the directory's name, keep the slice for children that outlive the command.
  passOnDescriptor(takeCallersLock(stateDir, slice));
  preload(stateDir, slice, `${prefixOf(self)}${slice.key}-`, (directory) => {
    fs.symlinkSync(slicePaths(stateDir, slice.key).limits, `${directory}/limits`);
    fs.symlinkSync(writableUsagePath(stateDir, slice), `${directory}/usage`);
  });
}

/** The same for a slice that is stored nowhere. `others` are the host's slices. */
export function preloadSlice(
  stateDir: string,
  slice: Slice,
  others: readonly Slice[],
  self: ProcessId,
): void {
  const limits = encodeLimits(slice, planSchedule([...others, slice]).at(-1) ?? []);
  preload(stateDir, slice, prefixOf(self), (directory) => {
    fs.writeFileSync(`${directory}/limits`, limits, { mode: 0o444 });
    createUsageFile(`${directory}/usage`, 0o666);
  });
}

export function prefixOf({ pid, startTicks }: ProcessId): string {
  return `gpuslice-run-${pid}-${startTicks}-${ownPidNamespace()}-`;
}

function preload(stateDir: string, slice: Slice, prefix: string, placeRegion: PlaceRegion): void {
  const { presence } = hostPaths(stateDir);
  // A priority is nothing without the other slices, which create the host's file when they come.
  const isShared = fs.existsSync(presence) || priorityOf(slice) !== "normal";
  const directory = makeDirectory(prefix, placeRegion, isShared ? presence : undefined);
  process.env.LD_PRELOAD = `${process.env.LD_PRELOAD ?? ""} ${limiterEntry(directory)}`.trim();
}

/** `presence` is the host's presence file. Without it the slice gets one of its own. */
export function makeDirectory(prefix: string, placeRegion: PlaceRegion, presence?: string): string {
  const { TMPDIR = "", HOME = "" } = process.env;
  const places = [TMPDIR, "/tmp", "/var/tmp", "/dev/shm", HOME];
  let cause: unknown;
  // The loader splits its list at blanks and colons, and expands "$".
  for (const place of places.filter((path) => /^\/[^\s:$]*$/.test(path))) {
    let directory: string | undefined;
    try {
      removeAbandoned(place);
      directory = fs.mkdtempSync(`${place}/${prefix}`);
      const sliceDir = process.geteuid?.() === 0 ? shareWithOtherUsers(directory) : directory;
      fill(sliceDir, placeRegion, presence);
      return sliceDir;
    } catch (error) {
      if (directory) fs.rmSync(directory, { recursive: true, force: true });
      cause = error;
    }
  }
  const problem = `found no place for the limiter (${messageOf(cause)})`;
  const remedy = "set TMPDIR to a directory that allows execution, or run this as root";
  throw new SliceError("HOST_FAULT", problem, remedy, { cause });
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

function fill(directory: string, placeRegion: PlaceRegion, presence?: string): void {
  withoutUmask(() => {
    // From a noexec mount the loader would only warn, and run the command unlimited.
    fs.writeFileSync(`${directory}/probe`, "", { mode: 0o500 });
    fs.accessSync(`${directory}/probe`, fs.constants.X_OK);
    fs.rmSync(`${directory}/probe`);
    placeRegion(directory);
    if (presence) fs.symlinkSync(presence, `${directory}/${PRESENCE_NAME}`);
    else fs.writeFileSync(`${directory}/${PRESENCE_NAME}`, "", { mode: 0o444 });
    writeLimiter(directory);
  });
}

/** This process executes the command and never returns, so a later run removes its directory. */
function removeAbandoned(place: string): void {
  const ended = (tolerate(["EACCES"], () => fs.readdirSync(place)) ?? []).filter((name) => {
    const [, pid, startTicks, namespace = ownPidNamespace()] = NAME.exec(name) ?? [];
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

function notMentionedIn(procFile: string, names: string[]): string[] {
  let left = names;
  for (const pid of names.length > 0 ? allPids() : []) {
    const text = readProcFile(pid, procFile) ?? "";
    left = left.filter((name) => !text.includes(name));
  }
  return left;
}
