/** Cgroups are the real machine's, even on a simulated host, so tests remove those that they made. */
import * as fs from "node:fs";
import { join } from "node:path";
import { until } from "./processes.js";

const CGROUPS = "/sys/fs/cgroup";

/**
 * Removes a top-level cgroup and all below it, in every hierarchy. It waits, because a process that
 * is ending stays in its cgroups until the kernel has taken down its namespaces.
 */
export async function removeCgroups(name: string): Promise<void> {
  const tops = ["", ...fs.readdirSync(CGROUPS)].map((hierarchy) => join(CGROUPS, hierarchy, name));
  await until(`the cgroup ${name} to empty`, () => tops.every(tryToRemove));
}

function tryToRemove(path: string): boolean {
  try {
    for (const entry of fs.readdirSync(path, { withFileTypes: true }))
      if (entry.isDirectory()) tryToRemove(join(path, entry.name));
    fs.rmdirSync(path);
    return true;
  } catch {
    return !fs.existsSync(path);
  }
}
