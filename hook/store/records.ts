// The stored record of a slice (oci-config/slice.schema.json), and whether its owner still lives.
import { readdirSync, readFileSync } from "node:fs";
import validate from "schema:slice";
import { messageOf, SliceError, tolerate } from "../base/errors.js";
import { writeByRename } from "../linux/files.js";
import * as proc from "../linux/processes.js";
import type { Grant } from "../policy/types.js";
import { escapeControls, quote } from "../base/text.js";
import { hostPaths, slicePaths } from "./paths.js";

export const RECORD_VERSION = 1;

/** Whose a slice is. It lives while any of `holders` does, or `heldByMountNamespace`. */
export type Owner = Readonly<{
  /** "docker", "podman", "containerd", "oci", "slurm" or "run". */
  engine: string;
  id: string;
  /** Tells equal ids apart: a container's bundle. */
  scope?: string | undefined;
  /** As people know it. Untrusted text. */
  name: string;
  holders: readonly proc.ProcessId[];
  /** For a command whose children may outlive it. */
  heldByMountNamespace?: number | undefined;
  /** These two are set only if they are the slice's own, and not the host's. */
  pidNamespace?: number | undefined;
  cgroup?: string | undefined;
  selinuxLabel?: string | undefined;
}>;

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
    createdAt: string;
    bootId: string;
    hostMountNamespace?: number | undefined;
    chargeManagedMemory: boolean;
    gpus: readonly StoredGrant[];
  }>;

export type Survey = Readonly<{
  /** Oldest first. */
  living: Slice[];
  /** Slices whose owner is gone, and directories with no readable record. */
  stale: Readonly<{ key: string; slice: Slice | undefined }>[];
}>;

export function surveySlices(stateDir: string): Survey {
  const survey: Survey = { living: [], stale: [] };
  const boot = proc.bootId();
  const names = tolerate(["ENOENT"], () => readdirSync(hostPaths(stateDir).slices)) ?? [];
  for (const key of names.filter((name) => /^[0-9a-f]{8}$/.test(name))) {
    const slice = readRecord(stateDir, key);
    if (slice?.bootId === boot && isHeld(slice)) survey.living.push(slice);
    else survey.stale.push({ key, slice });
  }
  survey.living.sort((a, b) =>
    (a.createdAt === b.createdAt ? a.key < b.key : a.createdAt < b.createdAt) ? -1 : 1,
  );
  return survey;
}

/** Needs no privilege and takes no lock. */
export function listSlices(stateDir: string): Slice[] {
  try {
    return surveySlices(stateDir).living;
  } catch (cause) {
    const problem = `cannot list the slices in ${stateDir} (${messageOf(cause)})`;
    const remedy = "stateDir in gpuslice's settings must be a directory that everyone may read";
    throw new SliceError("HOST_FAULT", problem, remedy, { cause });
  }
}

/** Their ids are counted up, so the start of one is the whole of another: job 12 is not job 123. */
const NUMBERING_ENGINES = ["slurm", "run"];

/** Finds a slice by its name, its id, its key or the start of a container's id. */
export function findSlice(slices: readonly Slice[], reference: string): Slice {
  const exact = slices.filter(({ id, name }) => id === reference || name === reference);
  const partial = slices.filter(
    ({ engine, id }) =>
      reference !== "" && !NUMBERING_ENGINES.includes(engine) && id.startsWith(reference),
  );
  const keyed = slices.filter(({ key }) => key === reference);
  const [found, ...others] = [exact, keyed, partial].find(({ length }) => length > 0) ?? [];
  if (!found) {
    const problem = `no slice is called ${quote(reference)}`;
    throw new SliceError("NOT_FOUND", problem, "`gpuslice ps` lists them");
  }
  if (others.length > 0) {
    const keys = [found, ...others].map(({ key, name }) => `${key} (${escapeControls(name)})`);
    const problem = `${quote(reference)} matches ${keys.length} slices`;
    throw new SliceError("BAD_USAGE", problem, `use one of ${keys.slice(0, 10).join(", ")}`);
  }
  return found;
}

export function writeRecord(stateDir: string, slice: Slice): void {
  const { record } = slicePaths(stateDir, slice.key);
  writeByRename(record, `${JSON.stringify(slice)}\n`, 0o644);
}

function readRecord(stateDir: string, key: string): Slice | undefined {
  const { record } = slicePaths(stateDir, key);
  const text = tolerate(["ENOENT", "ENOTDIR"], () => readFileSync(record, "utf8")) ?? "";
  try {
    const parsed: unknown = JSON.parse(text);
    return validate(parsed) && (parsed as Slice).key === key ? (parsed as Slice) : undefined;
  } catch {
    return undefined; // cut short by a power failure
  }
}

function isHeld({ key, holders, heldByMountNamespace }: Slice): boolean {
  if (holders.some(proc.isRunning)) return true;
  if (heldByMountNamespace === undefined) return false;
  // A namespace's number is used again, so its mounts must show that it is the same one. They
  // alone tell a reader who may not see the number.
  return proc
    .allPids()
    .filter(
      (pid) => (proc.namespaceOf(pid, "mnt") ?? heldByMountNamespace) === heldByMountNamespace,
    )
    .some((pid) => proc.readProcFile(pid, "mountinfo")?.includes(`/slices/${key}/limits `));
}
