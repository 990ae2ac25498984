// Lists the stored slices, and tells the live ones from the dead. A slice is dead only if that is
// proved. The time is linear in the number of slices and processes: /proc is walked at most once for
// each kind of question, and not at all while every slice has a running holder.
import { readdirSync } from "node:fs";
import { messageOf, SliceError, tolerate } from "../base/errors.js";
import { processView } from "../linux/process-view.js";
import type { Liveness } from "./holders.js";
import { LivenessCheck } from "./liveness.js";
import { originsOf } from "./mounted-slices.js";
import { hostPaths } from "./paths.js";
import { readRecord, type Slice, type UnusableRecord } from "./records.js";
import { readScanMarker } from "./scan-marker.js";
import { hasRemainingProcess } from "./user-files.js";

/** A slice that may be running, and whose reservation is not known. */
export type UnrecordedSlice = Readonly<{
  key: string;
  record: UnusableRecord["unusable"];
  /** A process that is in it, if one was found. */
  pid: number | undefined;
}>;

export type SliceListing = {
  /** Oldest first. */
  live: Slice[];
  /** Those of `live` that could be proved neither running nor ended. */
  unproven: Slice[];
  unrecorded: UnrecordedSlice[];
  /** `slice` is undefined for a directory with no usable record. */
  dead: Readonly<{ key: string; slice: Slice | undefined }>[];
  /** The scan marker is out of date, and this listing has made the search that it stands for. */
  hasSearched: boolean;
};

/**
 * Needs no privilege and takes no lock. With `searchForLost`, if the state directory is new or was
 * cleared, it also looks for running slices that have no directory there.
 */
export function readListing(stateDir: string, { searchForLost = false } = {}): SliceListing {
  try {
    return buildListing(stateDir, searchForLost);
  } catch (cause) {
    const problem = `cannot list the slices in ${stateDir} (${messageOf(cause)})`;
    const remedy =
      "stateDir in gpuslice's configuration must be a directory that everyone may read";
    throw new SliceError("HOST_FAULT", problem, remedy, { cause });
  }
}

/** The live slices. */
export function listSlices(stateDir: string): Slice[] {
  return readListing(stateDir).live;
}

function buildListing(stateDir: string, searchForLost: boolean): SliceListing {
  const view = processView();
  const names = tolerate(["ENOENT"], () => readdirSync(hostPaths(stateDir).slices));
  const keys = new Set(names?.filter((name) => /^[0-9a-f]{8}$/.test(name)));
  const scanned = names && readScanMarker(stateDir);
  const hostNamespace = view.isInitialNamespace
    ? view.pidNamespace
    : (scanned ?? view.pidNamespace);
  const check = new LivenessCheck();
  const listing: SliceListing = {
    live: [],
    unproven: [],
    unrecorded: [],
    dead: [],
    hasSearched: false,
  };

  // Holders come first, so that the mounts are scanned after any holder has left its children behind.
  const doubtful: [Slice, Liveness][] = [];
  const unusable: [string, UnusableRecord][] = [];
  for (const key of keys) {
    const record = readRecord(stateDir, key);
    if (record.bootId !== undefined && record.bootId !== check.bootId) {
      listing.dead.push({ key, slice: "unusable" in record ? undefined : record });
    } else if ("unusable" in record) unusable.push([key, record]);
    else {
      const holders = check.byHolders(record);
      if (holders === "running") listing.live.push(record);
      else doubtful.push([record, holders]);
    }
  }

  for (const [slice, holders] of doubtful) {
    const isUsersCommand = slice.uid !== undefined && slice.engine === "run";
    const liveness =
      isUsersCommand && hasRemainingProcess(stateDir, slice)
        ? "running"
        : check.withoutRunningHolder(slice, holders);
    if (liveness === "ended") listing.dead.push({ key: slice.key, slice });
    else listing.live.push(slice);
    if (liveness === "unknown") listing.unproven.push(slice);
  }
  for (const [key, { unusable: record }] of unusable) {
    const hasEnded = record !== "later-version" && check.byMounts(key, hostNamespace) === "ended";
    if (hasEnded) listing.dead.push({ key, slice: undefined });
    else listing.unrecorded.push({ key, record, pid: check.mounted.byKey.get(key)?.pid });
  }
  if (searchForLost && scanned !== hostNamespace) {
    const origins = originsOf(stateDir);
    for (const [key, { pid, origin }] of check.mounted.byKey) {
      const isLost = !keys.has(key) && origins.includes(origin);
      if (isLost) listing.unrecorded.push({ key, record: "missing", pid });
    }
    listing.hasSearched = check.mounted.isComplete && check.seesAllOf(hostNamespace);
  }

  listing.live.sort((a, b) =>
    (a.createdAt === b.createdAt ? a.key < b.key : a.createdAt < b.createdAt) ? -1 : 1,
  );
  return listing;
}
