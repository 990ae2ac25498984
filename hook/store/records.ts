// The stored record of a slice (oci-config/slice.schema.json).
import { readFileSync, statSync, utimesSync } from "node:fs";
import validate from "schema:slice";
import { hasErrno, tolerate } from "../base/errors.js";
import type { DeviceCgroup } from "../linux/device-cgroup.js";
import { writeByRename } from "../linux/files.js";
import * as proc from "../linux/processes.js";
import type { Decision } from "../policy/decide.js";
import type { EarlierLimit } from "../policy/history/entry.js";
import type { Grant, Policy, SliceState, Swap, User, Waiting } from "../policy/types.js";
import { asHolder, type Holder } from "./holders.js";
import { isInForce } from "./limits-file.js";
import { slicePaths } from "./paths.js";
import type { Raising } from "./raising.js";

export const RECORD_VERSION = 1;
export const MAX_NAME_CHARS = 256;

/** The container, command or job that a slice belongs to. */
export type Owner = Readonly<{
  /** "docker", "podman", "containerd", "oci", "slurm" or "run". */
  engine: string;
  id: string;
  /** Tells equal ids apart: a container's bundle, a job's node, a command's start time. */
  scope?: string | undefined;
  /** As people know it. Untrusted text. */
  name: string;
  /** Only if the agent made it for this user. Then no other user's process is ever in it. */
  uid?: number | undefined;
  /** The slice lasts as long as any of these processes runs. */
  holders: readonly Holder[];
  /** It also lasts while any process has its files mounted: a command's children may outlive it. */
  isHeldByMounts?: boolean | undefined;
  /** These two are set only if they are the slice's own, and not the host's. */
  pidNamespace?: number | undefined;
  cgroup?: string | undefined;
  selinuxLabel?: string | undefined;
}>;

export type OwnerId = Pick<Owner, "engine" | "id" | "scope">;

export type StoredGrant = Grant &
  Readonly<{
    /** The most that was ever allowed, which the slice may still hold. Null if it had no limit. */
    highestMemoryBytes: number | null;
    /** For the history. It is part of the grant so that it changes in one step with the limit. */
    earlierLimits?: readonly EarlierLimit[] | undefined;
  }>;

/** What it takes to hide GPUs from a container. `minors` are those of /dev/nvidiaN. */
export type Hiding = Readonly<{
  pid: number;
  rootfs: string;
  cgroup?: DeviceCgroup | undefined;
  minors: readonly number[];
}>;

export type Slice = Owner &
  User &
  Readonly<{
    version: number;
    /** Names its directories. Random, and never that of another slice. */
    key: string;
    /** An active slice has its reservation. A waiting one is in the queue, or was until its deadline. */
    state: SliceState;
    /**
     * While this is set, the slice's processes block at their first GPU call. An admitted container
     * keeps it until its other GPUs are hidden. Before admission, `hiding.minors` are all its GPUs.
     */
    waiting?: (Waiting & Readonly<{ hiding?: Hiding | undefined }>) | undefined;
    /** Only for a swapping slice. It is set from the start, also while the slice waits. */
    swap?: Swap | undefined;
    /** Why it has a reservation, though the host's default or a variable preferred swap. */
    noSwapReason?: string | undefined;
    createdAt: string;
    /** Only for a slice that had to wait. */
    admittedAt?: string | undefined;
    bootId: string;
    hostMountNamespace?: number | undefined;
    /** Older records have this in place of isHeldByMounts. */
    heldByMountNamespace?: number | undefined;
    chargeManagedMemory: boolean;
    /** What its limiter can do beyond limits, caps and weights. A slice keeps the one it began with. */
    limiterFeatures?: readonly string[];
    gpus: readonly StoredGrant[];
    raising?: Raising | undefined;
    /** A change that was begun. It counts from the moment the limits file has these bytes (base64). */
    pending?: Readonly<{ gpus: readonly StoredGrant[]; limits: string }> | undefined;
  }>;

export type UnusableRecord = Readonly<{
  unusable: "missing" | "damaged" | "later-version";
  bootId?: string | undefined;
}>;

export function newRecord(
  policy: Policy,
  { owner, user, groups, hiding }: User & Readonly<{ owner: Owner; hiding?: Hiding | undefined }>,
  { gpus, waiting, swap, noSwapReason }: Decision,
  others: readonly Slice[],
): Slice {
  return {
    version: RECORD_VERSION,
    key: newKey(others),
    state: waiting ? "waiting" : "active",
    waiting: waiting && { ...waiting, hiding },
    ...{ ...owner, user, groups, swap, noSwapReason },
    holders: owner.holders.map(asHolder),
    name: owner.name.slice(0, MAX_NAME_CHARS),
    createdAt: new Date().toISOString(),
    bootId: proc.bootId(),
    hostMountNamespace: proc.namespaceOf(process.pid, "mnt"),
    chargeManagedMemory: policy.chargeManagedMemory,
    limiterFeatures: ["priority", "swap"],
    gpus: toStoredGrants(gpus),
  };
}

export function toStoredGrants(grants: readonly Grant[]): StoredGrant[] {
  return grants.map((grant) => ({ ...grant, highestMemoryBytes: grant.memoryBytes }));
}

/** The key is no secret; it only has to differ from the others. */
export function newKey(slices: readonly Slice[]): string {
  for (;;) {
    const key = (1 + Math.floor(Math.random() * 0xfffffffe)).toString(16).padStart(8, "0");
    if (!slices.some((slice) => slice.key === key)) return key;
  }
}

export function writeRecord(stateDir: string, slice: Slice): void {
  const { record } = slicePaths(stateDir, slice.key);
  writeByRename(record, `${JSON.stringify(slice)}\n`, 0o644);
}

/** The record's modification time is the last time at which its slice was known to live. */
export function markSeen(stateDir: string, key: string, atMs: number): void {
  tolerate(["ENOENT"], () =>
    utimesSync(slicePaths(stateDir, key).record, atMs / 1000, atMs / 1000),
  );
}

export function lastSeenMs(stateDir: string, key: string): number {
  const stats = statSync(slicePaths(stateDir, key).record, { throwIfNoEntry: false });
  return Math.round(stats?.mtimeMs ?? 0);
}

/** `gpus` is what is in force, also if a change to it was interrupted. */
export function readRecord(stateDir: string, key: string): Slice | UnusableRecord {
  let parsed: unknown;
  try {
    parsed = JSON.parse(readFileSync(slicePaths(stateDir, key).record, "utf8"));
  } catch (error) {
    if (hasErrno(error, "ENOENT", "ENOTDIR")) return { unusable: "missing" };
    if (error instanceof SyntaxError || hasErrno(error, "EISDIR")) return { unusable: "damaged" };
    throw error;
  }
  if (!validate(parsed)) return describeInvalid(parsed);
  const slice = { state: "active", ...(parsed as object) } as Slice; // older records have no state
  if (slice.key !== key) return { unusable: "damaged" };
  const { pending } = slice;
  const isApplied = pending && isInForce(stateDir, key, Buffer.from(pending.limits, "base64"));
  return isApplied ? { ...slice, gpus: pending.gpus } : slice;
}

function describeInvalid(parsed: unknown): UnusableRecord {
  const { version, bootId } = Object(parsed) as Record<string, unknown>;
  if (typeof version !== "number" || version <= RECORD_VERSION) return { unusable: "damaged" };
  return { unusable: "later-version", bootId: typeof bootId === "string" ? bootId : undefined };
}

export function canYield({ limiterFeatures = [] }: Slice): boolean {
  return limiterFeatures.includes("priority");
}

/** An earlier limiter leaves `Usage.activeNs` at 0, however busy its slice is. */
export function reportsActivity({ limiterFeatures = [] }: Slice): boolean {
  return limiterFeatures.includes("swap");
}

export function isOwnedBy(slice: Slice, { engine, id, scope }: OwnerId): boolean {
  return slice.engine === engine && slice.id === id && slice.scope === scope;
}
