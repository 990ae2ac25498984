// The stored record of a slice (oci-config/slice.schema.json).
import { readFileSync } from "node:fs";
import validate from "schema:slice";
import { tolerate } from "../base/errors.js";
import { writeByRename } from "../linux/files.js";
import * as proc from "../linux/processes.js";
import type { Grant, Policy } from "../policy/types.js";
import { slicePaths } from "./paths.js";

export const RECORD_VERSION = 1;
const MAX_NAME_CHARS = 256;

/** The container, command or job that a slice belongs to. */
export type Owner = Readonly<{
  /** "docker", "podman", "containerd", "oci", "slurm" or "run". */
  engine: string;
  id: string;
  /** Tells equal ids apart: a container's bundle, a job's node, a command's start time. */
  scope?: string | undefined;
  /** As people know it. Untrusted text. */
  name: string;
  /** The slice lasts as long as any of these processes runs. */
  holders: readonly proc.ProcessId[];
  /** It also lasts while a process is in this namespace: a command's children may outlive it. */
  heldByMountNamespace?: number | undefined;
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
  }>;

export type Slice = Owner &
  Readonly<{
    version: number;
    /** Names its directories. Random, and never that of another slice. */
    key: string;
    /** An active slice has its reservation, and its processes may use the GPU. */
    state: "active";
    createdAt: string;
    bootId: string;
    hostMountNamespace?: number | undefined;
    chargeManagedMemory: boolean;
    gpus: readonly StoredGrant[];
  }>;

export function newRecord(
  policy: Policy,
  owner: Owner,
  grants: readonly Grant[],
  others: readonly Slice[],
): Slice {
  return {
    version: RECORD_VERSION,
    key: newKey(others),
    state: "active",
    ...owner,
    name: owner.name.slice(0, MAX_NAME_CHARS),
    createdAt: new Date().toISOString(),
    bootId: proc.bootId(),
    hostMountNamespace: proc.namespaceOf(process.pid, "mnt"),
    chargeManagedMemory: policy.chargeManagedMemory,
    gpus: grants.map((grant) => ({ ...grant, highestMemoryBytes: grant.memoryBytes })),
  };
}

/** The key is no secret; it only has to differ from the others. */
function newKey(slices: readonly Slice[]): string {
  for (;;) {
    const key = (1 + Math.floor(Math.random() * 0xfffffffe)).toString(16).padStart(8, "0");
    if (!slices.some((slice) => slice.key === key)) return key;
  }
}

export function writeRecord(stateDir: string, slice: Slice): void {
  const { record } = slicePaths(stateDir, slice.key);
  writeByRename(record, `${JSON.stringify(slice)}\n`, 0o644);
}

/** Undefined if the record is missing or damaged. */
export function readRecord(stateDir: string, key: string): Slice | undefined {
  const { record } = slicePaths(stateDir, key);
  const text = tolerate(["ENOENT", "ENOTDIR"], () => readFileSync(record, "utf8")) ?? "";
  try {
    const parsed: unknown = JSON.parse(text);
    if (!validate(parsed)) return undefined;
    const slice = { state: "active", ...(parsed as object) } as Slice; // older records have no state
    return slice.key === key ? slice : undefined;
  } catch {
    return undefined; // cut short by a power failure
  }
}

export function isOwnedBy(slice: Slice, { engine, id, scope }: OwnerId): boolean {
  return slice.engine === engine && slice.id === id && slice.scope === scope;
}
