// Expands the glob patterns with which containerd's and Slurm's files include other files.
import { basename, dirname, join } from "node:path";
import picomatch from "picomatch";
import type { Host } from "./installer.js";

const PLAIN_GLOB = { dot: true, posix: true, nobrace: true, noextglob: true, nonegate: true };

/** The existing paths that match an absolute pattern with `*`, `?` and `[a-z]`, in sorted order. */
export function matchingPaths(host: Pick<Host, "list">, pattern: string): string[] {
  const parent = dirname(pattern);
  // picomatch would take these three for the syntax of a regular expression.
  const matches = picomatch((basename(pattern) || "/").replace(/[()|]/g, "[$&]"), PLAIN_GLOB);
  return (/[*?[]/.test(parent) ? matchingPaths(host, parent) : [parent]).flatMap((directory) =>
    host
      .list(directory)
      .filter((name) => matches(name))
      .map((name) => join(directory, name)),
  );
}
