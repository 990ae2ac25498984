// Gives a path to native code that the executable carries, since dlopen and exec need a file.
import { closeSync, constants, openSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { readAsset } from "../base/assets.js";
import { messageOf, SliceError } from "../base/errors.js";

const O_TMPFILE = 0o20000000 | constants.O_DIRECTORY;

/**
 * Calls `use` with the path of a temporary copy of the asset, and again with another copy if it
 * throws. An O_TMPFILE has no name, so no other user can replace it and nothing is left behind. Any
 * directory will do whose file system allows execution and has free space.
 */
export function withEmbeddedFile<T>(asset: string, use: (path: string) => T): T {
  const directories = ["/dev/shm", "/run", "/tmp", "/var/tmp", "/dev", dirname(process.execPath)];
  if (process.geteuid?.() !== 0 && process.env.HOME) directories.push(process.env.HOME);
  let failure: unknown;
  for (const directory of directories) {
    let fd: number | undefined;
    try {
      fd = copyInto(directory, asset);
      return use(`/proc/self/fd/${fd}`);
    } catch (error) {
      failure = error;
    } finally {
      if (fd !== undefined) closeSync(fd);
    }
  }
  throw new SliceError(
    "HOST_FAULT",
    `cannot load gpuslice's own ${asset}: ${messageOf(failure)}`,
    `mount /proc, and make one of ${directories.join(", ")} writable and executable`,
    { cause: failure },
  );
}

/** Returns a read-only descriptor, because exec refuses a file that is open for writing. */
function copyInto(directory: string, asset: string): number {
  const fd = openSync(directory, O_TMPFILE | constants.O_EXCL | constants.O_WRONLY, 0o500);
  try {
    writeFileSync(fd, readAsset(asset));
    return openSync(`/proc/self/fd/${fd}`, "r");
  } finally {
    closeSync(fd);
  }
}
