// `update --keep` and `--forget`: limits that apply again each time that a container starts.
import { existsSync, statSync } from "node:fs";
import { hasErrno, messageOf, SliceError } from "../../base/errors.js";
import { quote } from "../../base/text.js";
import { withFile } from "../../linux/files.js";
import { tryLockFile } from "../../linux/locks.js";
import { isHostRoot } from "../../linux/privileges.js";
import type { Config } from "../../policy/config.js";
import { changeGrants, type Liftable } from "../../policy/grants.js";
import { KEEPABLE, type Keepable, keptFrom } from "../../policy/kept.js";
import type { Request } from "../../policy/request/request.js";
import { updateSlice } from "../../slices/update.js";
import { keptPath, readKept, removeKept, writeKept } from "../../store/kept-file.js";
import type { Slice } from "../../store/records.js";
import { type OciConfig, readOciConfig } from "./documents.js";
import { containerDirOf } from "./names.js";
import { requestOf } from "./prestart.js";

const NEVER_RESTARTS: Readonly<Record<string, [what: string, remedy: string]>> = {
  run: ["a command under `gpuslice run`", "give the new limits to the next `gpuslice run`"],
  slurm: [
    "a Slurm job, whose limits come from its allocation",
    "change what the job asks Slurm for",
  ],
};

/** Resizes the slice, and keeps the settings named. With none, it keeps what `update` has set so far. */
export function updateAndKeep(
  config: Config,
  slice: Slice,
  request: Request,
  lifted: readonly Liftable[],
): Slice {
  const wanted = changeGrants(slice.gpus, request, lifted, config).map((grant) => ({
    ...grant,
    priority: request.priority ?? grant.priority,
  }));
  const isNamed = (setting: Keepable): boolean =>
    lifted.some((each) => each === setting) ||
    [request, ...Object.values(request.gpus ?? {})].some(
      (own: Request) => own[setting] !== undefined,
    );
  const wasUpdated = (setting: Keepable): boolean =>
    slice.gpus.some((grant) => grant[`${setting}Source`] === `--${setting}`);
  const settings = KEEPABLE.filter(KEEPABLE.some(isNamed) ? isNamed : wasUpdated);

  return withContainerDir(slice, (directory, oci) => {
    if (settings.length === 0) {
      throw new SliceError(
        "BAD_USAGE",
        "nothing to keep",
        "give --memory, --compute, --weight or --priority",
      );
    }
    const kept = { ...readKept(directory, slice.id), ...keptFrom(wanted, settings) };
    const select = requestOf(oci, config, () => true).select ?? config.default.select;
    if (select && "count" in select && Object.values(kept).some(({ length }) => length > 1)) {
      const problem = `${quote(slice.name)} may get other GPUs at its next start`;
      throw new SliceError("BAD_USAGE", problem, "keep one size or value for all its GPUs");
    }
    const updated = updateSlice(config, slice, request, lifted, undefined, settings);
    try {
      writeKept(directory, slice.id, kept);
    } catch (cause) {
      const problem = `the slice is resized, but that cannot be kept in ${directory} (${messageOf(cause)})`;
      const remedy = hasErrno(cause, "ENOSPC") ? "free some space there" : "make it writable";
      throw new SliceError("HOST_FAULT", problem, `${remedy}, and run this again`, { cause });
    }
    return updated;
  });
}

/** Returns whether anything had been kept. The running slice stays as it is. */
export function forgetKept(slice: Slice): boolean {
  return withContainerDir(slice, (directory) => {
    const wasKept = existsSync(keptPath(directory));
    removeKept(directory);
    return wasKept;
  });
}

/** It holds a lock on the directory, so that the limits kept last are also those set last. */
function withContainerDir<T>(slice: Slice, use: (directory: string, oci: OciConfig) => T): T {
  const { engine, id, scope: bundle = "" } = slice;
  const cannot = `cannot keep limits for ${quote(slice.name)}`;
  const [what, instead] = NEVER_RESTARTS[engine] ?? [];
  if (instead) throw new SliceError("BAD_USAGE", `${cannot}: it is ${what}`, instead);
  if (slice.uid !== undefined) {
    const instead =
      "leave --keep out, and create the container again with the request that should last";
    throw new SliceError("NOT_PERMITTED", `${cannot}: its engine is rootless`, instead);
  }
  if (!isHostRoot())
    throw new SliceError("NOT_PERMITTED", "kept limits take the host's root", "use sudo");

  const remedy = "change the container's own request instead";
  const oci = readOciConfig(bundle);
  const directory = containerDirOf(id, bundle, oci);
  if (directory === undefined) {
    const problem = `${cannot}: its engine has no lasting directory for it, so a restart cannot be told from a new container`;
    throw new SliceError("BAD_USAGE", problem, remedy);
  }
  if (statSync(directory).uid !== 0) {
    throw new SliceError("NOT_PERMITTED", `${cannot}: its engine is rootless`, remedy);
  }
  return withFile(directory, "r", (fd) => {
    if (tryLockFile(fd)) return use(directory, oci);
    throw new SliceError("HOST_FAULT", `${cannot}: another update is changing them`, "try again");
  });
}
