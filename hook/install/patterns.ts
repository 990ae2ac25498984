import { basename, dirname, join } from "node:path";
import type { Host } from "./installer.js";

/** The paths that fit an absolute pattern, in which `*`, `?` and `[a-z]` stand for parts of a name. */
export function matchingPaths(host: Pick<Host, "list">, pattern: string): string[] {
  const parent = dirname(pattern);
  const source = basename(pattern).replace(/\[[!^]?(?:\w-\w|\w)+\]|\W/g, (part) => {
    if (part.length > 1) return part.replace("[!", "[^");
    return { "*": ".*", "?": "." }[part] ?? `\\${part}`;
  });
  const matcher = new RegExp(`^${source}$`);
  return (/[*?[]/.test(parent) ? matchingPaths(host, parent) : [parent]).flatMap((directory) =>
    host
      .list(directory)
      .filter((name) => matcher.test(name))
      .map((name) => join(directory, name)),
  );
}
