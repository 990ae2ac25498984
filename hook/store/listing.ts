// Lists the stored slices, and tells the live ones from the dead.
import { readdirSync } from "node:fs";
import { messageOf, SliceError, tolerate } from "../base/errors.js";
import * as proc from "../linux/processes.js";
import { hostPaths } from "./paths.js";
import { readRecord, type Slice } from "./records.js";

export type SliceListing = Readonly<{
  /** Oldest first. */
  live: Slice[];
  /** Slices whose owner is dead, and directories with no readable record. */
  dead: Readonly<{ key: string; slice: Slice | undefined }>[];
}>;

export function readListing(stateDir: string): SliceListing {
  const listing: SliceListing = { live: [], dead: [] };
  const bootId = proc.bootId();
  const names = tolerate(["ENOENT"], () => readdirSync(hostPaths(stateDir).slices)) ?? [];
  for (const key of names.filter((name) => /^[0-9a-f]{8}$/.test(name))) {
    const slice = readRecord(stateDir, key);
    if (slice && isOwnerAlive(slice, bootId)) listing.live.push(slice);
    else listing.dead.push({ key, slice });
  }
  listing.live.sort((a, b) =>
    (a.createdAt === b.createdAt ? a.key < b.key : a.createdAt < b.createdAt) ? -1 : 1,
  );
  return listing;
}

/** The live slices. Needs no privilege and takes no lock. */
export function listSlices(stateDir: string): Slice[] {
  try {
    return readListing(stateDir).live;
  } catch (cause) {
    const problem = `cannot list the slices in ${stateDir} (${messageOf(cause)})`;
    const remedy =
      "stateDir in gpuslice's configuration must be a directory that everyone may read";
    throw new SliceError("HOST_FAULT", problem, remedy, { cause });
  }
}

function isOwnerAlive(slice: Slice, bootId: string): boolean {
  const { key, holders, heldByMountNamespace: namespace } = slice;
  if (slice.bootId !== bootId) return false;
  if (holders.some(proc.isRunning)) return true;
  if (namespace === undefined) return false;
  // The kernel reuses a namespace's number, and hides it from other users. So the proof is that the
  // process has the slice's limits file mounted; the number only narrows the search.
  return proc
    .allPids()
    .filter((pid) => (proc.namespaceOf(pid, "mnt") ?? namespace) === namespace)
    .some((pid) => proc.readProcFile(pid, "mountinfo")?.includes(`/slices/${key}/limits `));
}
