// Lets the command line run in a directory that has been deleted, as other commands do.
import { tolerate } from "../base/errors.js";

/** The kernel's own name for it, which stays valid. */
const DELETED = "/proc/self/cwd";

/** There process.cwd() throws, and yargs calls it as soon as it is loaded. */
export function tolerateDeletedWorkingDirectory(): void {
  if (tolerate(["ENOENT"], () => process.cwd()) === undefined) process.cwd = (): string => DELETED;
}

export function isWorkingDirectoryDeleted(): boolean {
  return process.cwd() === DELETED;
}
