// Injects the limiter for a user who cannot mount: the slice's files go in a temporary directory,
// and LD_PRELOAD points into it.
import * as fs from "node:fs";
import { passOnDescriptor } from "../linux/exec.js";
import { mappingKeepsLock } from "../linux/locks.js";
import type { ProcessId } from "../linux/processes.js";
import { priorityOf } from "../policy/priority.js";
import { planSchedule } from "../policy/schedule.js";
import { encodeLimits } from "../store/limits-file.js";
import { hostPaths, slicePaths } from "../store/paths.js";
import type { Slice } from "../store/records.js";
import { createUsageFile } from "../store/usage-file.js";
import { takeCallersLock, writableUsagePath } from "../store/user-files.js";
import { limiterEntry, PRESENCE_NAME, writeLimiter } from "./layout.js";
import { makeTemporaryDirectory, prefixOf, type Purpose } from "./temporary-directory.js";

const LIMITER: Purpose = {
  what: "the limiter",
  remedy: "set TMPDIR to a directory that allows execution, or run this as root",
};
const USAGE_FILE: Purpose = {
  what: "the slice's usage file",
  remedy: "set TMPDIR to a directory on a tmpfs or a local disk, such as a container's volume",
};

/** Creates files in the directory. */
type Fill = (directory: string) => void;

/**
 * Limits the programs that this process starts from now on, by a slice that the agent has stored. The
 * limiter is a copy even so: a program that outlasts the slice finds it, and is refused all memory.
 */
export function preloadStoredSlice(stateDir: string, slice: Slice, self: ProcessId): void {
  // The lock, and the key in the directory's name, keep the slice for children that outlive the command.
  passOnDescriptor(takeCallersLock(stateDir, slice));
  preloadFrom(
    makeLimiterDirectory(`${prefixOf(self)}${slice.key}-`, (directory) => {
      fs.symlinkSync(slicePaths(stateDir, slice.key).limits, `${directory}/limits`);
      fs.symlinkSync(writableUsagePath(stateDir, slice), `${directory}/usage`);
      placePresence(directory, sharedPresence(stateDir, slice));
    }),
  );
}

/** The same for a slice that is stored nowhere. `others` are the host's slices. */
export function preloadSlice(
  stateDir: string,
  slice: Slice,
  others: readonly Slice[],
  self: ProcessId,
): void {
  const limits = encodeLimits(slice, planSchedule([...others, slice]).at(-1) ?? []);
  const createRegion: Fill = (directory) => {
    fs.writeFileSync(`${directory}/limits`, limits, { mode: 0o444 });
    createUsageFile(`${directory}/usage`, 0o666);
  };
  preloadFrom(makeSliceDirectory(self, createRegion, sharedPresence(stateDir, slice)));
}

/**
 * The directory of a slice that is stored nowhere. `presence` is the host's presence file.
 *
 * A process proves that it is alive by a lock on the usage file, which a mapping keeps
 * (native/shm/slots.h). Where that does not work, the others would take it for dead and hand out its
 * memory again. So the region then goes in a second directory, which need not allow execution.
 */
export function makeSliceDirectory(self: ProcessId, createRegion: Fill, presence?: string): string {
  const fill: Fill = (directory) => {
    createRegion(directory);
    placePresence(directory, presence);
  };
  return makeLimiterDirectory(prefixOf(self), (directory) => {
    if (mappingKeepsLock(directory)) {
      fill(directory);
      return;
    }
    const region = makeTemporaryDirectory(prefixOf(self), USAGE_FILE, (other) => {
      if (!mappingKeepsLock(other))
        throw new Error("it is on overlayfs, or another file system that loses file locks");
      fill(other);
    });
    for (const name of fs.readdirSync(region))
      fs.symlinkSync(`${region}/${name}`, `${directory}/${name}`);
  });
}

function makeLimiterDirectory(prefix: string, placeRegion: Fill): string {
  return makeTemporaryDirectory(prefix, LIMITER, (directory) => {
    // From a noexec mount the loader would only warn, and run the command unlimited.
    fs.writeFileSync(`${directory}/probe`, "", { mode: 0o500 });
    fs.accessSync(`${directory}/probe`, fs.constants.X_OK);
    fs.rmSync(`${directory}/probe`);
    writeLimiter(directory);
    placeRegion(directory);
  });
}

function sharedPresence(stateDir: string, slice: Slice): string | undefined {
  const { presence } = hostPaths(stateDir);
  // A priority is nothing without the other slices, which create the host's file when they come.
  return fs.existsSync(presence) || priorityOf(slice) !== "normal" ? presence : undefined;
}

/** Without the host's presence file, the slice gets one of its own. */
function placePresence(directory: string, presence: string | undefined): void {
  if (presence) fs.symlinkSync(presence, `${directory}/${PRESENCE_NAME}`);
  else fs.writeFileSync(`${directory}/${PRESENCE_NAME}`, "", { mode: 0o444 });
}

function preloadFrom(directory: string): void {
  process.env.LD_PRELOAD = `${process.env.LD_PRELOAD ?? ""} ${limiterEntry(directory)}`.trim();
}
