// Markers for jobs that hold whole GPUs, and so have no slice. They are best-effort: they keep
// placement off a card whose job has allocated little so far, and reserve nothing.
import { mkdirSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tolerate } from "../base/errors.js";
import { withoutUmask, writeByRename } from "../linux/files.js";
import { bootId, type ProcessId } from "../linux/processes.js";
import { asHolder, type Holder, HolderFinder } from "./holders.js";
import { withStateLockIfFree } from "./lock.js";
import { hostPaths } from "./paths.js";

/** Each of `gpus` is a UUID, an index or a device node. It counts while any holder runs. */
type Marker = Readonly<{ bootId: string; holders: readonly Holder[]; gpus: readonly string[] }>;

/** The file is named for the first holder, so that no two writers share one. */
export function markWholeGpus(
  stateDir: string,
  holders: readonly ProcessId[],
  gpus: readonly string[],
): void {
  if (!holders[0]) return;
  const directory = hostPaths(stateDir).wholeGpus;
  // This also makes the state directory, and checks who can write to it.
  withStateLockIfFree(stateDir, () => {
    for (const { path, gpus: marked } of readMarkers(stateDir)) {
      if (marked.length === 0) rmSync(path, { force: true });
    }
  });
  const marker: Marker = { bootId: bootId(), holders: holders.map(asHolder), gpus };
  const path = `${directory}/${holders[0].pid}-${holders[0].startTicks}.json`;
  withoutUmask(() => {
    mkdirSync(directory, { recursive: true, mode: 0o755 });
    writeByRename(path, JSON.stringify(marker), 0o644);
  });
}

/** The names of the GPUs that running jobs hold. */
export function listWholeGpus(stateDir: string): Set<string> {
  return new Set(readMarkers(stateDir).flatMap(({ gpus }) => gpus));
}

/** A marker whose job has ended, or that cannot be read, has no GPUs. */
function readMarkers(stateDir: string): { path: string; gpus: readonly string[] }[] {
  const directory = hostPaths(stateDir).wholeGpus;
  const names = tolerate(["ENOENT", "ENOTDIR", "EACCES"], () => readdirSync(directory)) ?? [];
  if (names.length === 0) return [];
  const [finder, thisBoot] = [new HolderFinder(), bootId()];
  const isAlive = (holder: Holder): boolean => finder.livenessOf(holder, undefined) !== "ended";
  return names
    .filter((name) => name.endsWith(".json"))
    .map((name) => {
      const path = `${directory}/${name}`;
      try {
        const marker = JSON.parse(readFileSync(path, "utf8")) as Marker;
        const isHeld = marker.bootId === thisBoot && marker.holders.some(isAlive);
        return { path, gpus: isHeld ? marker.gpus.map(String) : [] };
      } catch {
        return { path, gpus: [] };
      }
    });
}
