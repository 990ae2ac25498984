// Every change to the host's slices. Each takes the lock, clears away the dead, and leaves all the
// limits files in step with the records, so the next one mends whatever a killed one left.
import type { Config } from "../policy/config.js";
import { SliceError } from "../base/errors.js";
import { bootId, isRunning, namespaceOf } from "../linux/processes.js";
import { openLog } from "../base/log.js";
import { checkAdmission } from "../policy/admission.js";
import { changeGrants, type Liftable, planGrants } from "../policy/grants.js";
import { planSchedule } from "../policy/schedule.js";
import type { Gpu } from "../policy/types.js";
import type { Request } from "../policy/request/request.js";
import { quote } from "../base/text.js";
import { withStateLock } from "../store/lock.js";
import { publishLimits } from "../store/publish.js";
import {
  type Owner,
  RECORD_VERSION,
  type Slice,
  surveySlices,
  writeRecord,
} from "../store/records.js";
import { createSliceFiles, removeSliceFiles } from "../store/slice-files.js";

const MAX_NAME_CHARS = 256;

export type Application = Readonly<{
  owner: Owner;
  request: Request;
  gpus: readonly Gpu[];
  /** All the host's GPUs, so that a refusal can point to those with room. */
  hostGpus: readonly Gpu[];
}>;

export type OwnerId = Pick<Owner, "engine" | "id" | "scope">;

/**
 * Gives the owner a slice. If it has one already, the application's holders join that and its
 * limits stay as they are. This mounts under the state directory, so it must run in the host's
 * mount namespace.
 */
export function admitSlice(config: Config, application: Application): Slice {
  const { owner, request, gpus, hostGpus } = application;
  return changeSlices(config, (slices, note) => {
    const existing = slices.find((slice) => isOwnedBy(slice, owner));
    if (existing) return replace(config, slices, withHolders(existing, owner));

    const wanted = planGrants(request, gpus, config);
    checkAdmission({ wanted, others: slices, hostGpus, policy: config });
    const slice: Slice = {
      version: RECORD_VERSION,
      key: newKey(slices),
      ...owner,
      name: owner.name.slice(0, MAX_NAME_CHARS),
      createdAt: new Date().toISOString(),
      bootId: bootId(),
      hostMountNamespace: namespaceOf(process.pid, "mnt"),
      chargeManagedMemory: config.chargeManagedMemory,
      gpus: wanted.map((grant) => ({ ...grant, highestMemoryBytes: grant.memoryBytes })),
    };
    try {
      createSliceFiles(config.stateDir, slice, planSchedule([slice])[0] ?? []);
    } catch (error) {
      removeSliceFiles(config.stateDir, slice.key);
      throw error;
    }
    slices.push(slice);
    note("admitted", slice);
    return slice;
  });
}

/**
 * Changes the settings that the request mentions, and takes the limit off those in `lifted`.
 * Running processes follow at once.
 */
export function updateSlice(
  config: Config,
  target: Slice,
  request: Request,
  lifted: readonly Liftable[] = [],
): Slice {
  return changeSlices(config, (slices, note) => {
    const slice = slices.find(({ key }) => key === target.key);
    if (!slice) {
      const problem = `the slice of ${quote(target.name)} has ended`;
      throw new SliceError("NOT_FOUND", problem, "`gpuslice ps` lists those that run");
    }
    const wanted = changeGrants(slice.gpus, request, lifted, config);
    const others = slices.filter((other) => other !== slice);
    checkAdmission({ wanted, held: slice.gpus, others, hostGpus: [], policy: config });
    const gpus = wanted.map((grant) => {
      const { memoryBytes: now, highestMemoryBytes: before } = grant;
      const highestMemoryBytes = now === null || before === null ? null : Math.max(now, before);
      return { ...grant, highestMemoryBytes };
    });
    const updated = replace(config, slices, { ...slice, gpus });
    note("updated", updated);
    return updated;
  });
}

/** Ends the slices that `isReleased` picks, and clears away those whose owners are gone. */
export function releaseSlices(config: Config, isReleased: (slice: Slice) => boolean): void {
  const { living, stale } = surveySlices(config.stateDir);
  if (stale.length === 0 && !living.some(isReleased)) return;
  changeSlices(config, (slices, note) => {
    for (const slice of slices.filter(isReleased)) {
      removeSliceFiles(config.stateDir, slice.key);
      slices.splice(slices.indexOf(slice), 1);
      note("released", slice);
    }
  });
}

/** Changes what a slice's record says of its owner. One that nothing holds then is released. */
export function amendOwner(
  config: Config,
  key: string,
  amend: (slice: Slice) => Partial<Owner>,
): void {
  changeSlices(config, (slices) => {
    const slice = slices.find((each) => each.key === key);
    if (slice) replace(config, slices, { ...slice, ...amend(slice) });
  });
  releaseSlices(config, () => false);
}

export function isOwnedBy(slice: Slice, { engine, id, scope }: OwnerId): boolean {
  return slice.engine === engine && slice.id === id && slice.scope === scope;
}

type Note = (event: string, slice: Slice) => void;

/** `change` gets the living slices, oldest first, and keeps that list true. */
function changeSlices<T>(config: Config, change: (slices: Slice[], note: Note) => T): T {
  const events: Parameters<Note>[] = [];
  try {
    return withStateLock(config.stateDir, () => {
      const { living, stale } = surveySlices(config.stateDir);
      for (const { key, slice } of stale) {
        removeSliceFiles(config.stateDir, key);
        if (slice) events.push(["released", slice]);
      }
      try {
        return change(living, (...event) => events.push(event));
      } finally {
        publishLimits(config.stateDir, living);
      }
    });
  } finally {
    for (const [event, { key, engine, id, name, gpus }] of events) {
      openLog(config.logFile).info({ key, engine, id, name, gpus }, event);
    }
  }
}

function replace(config: Config, slices: Slice[], slice: Slice): Slice {
  writeRecord(config.stateDir, slice);
  slices[slices.findIndex(({ key }) => key === slice.key)] = slice;
  return slice;
}

function withHolders(slice: Slice, { holders, heldByMountNamespace }: Owner): Slice {
  const kept = slice.holders.filter(
    (holder) => isRunning(holder) && !holders.some(({ pid }) => pid === holder.pid),
  );
  return {
    ...slice,
    holders: [...kept, ...holders],
    heldByMountNamespace: heldByMountNamespace ?? slice.heldByMountNamespace,
  };
}

/** The key is no secret; it only has to differ from the others. */
export function newKey(slices: readonly Slice[]): string {
  for (;;) {
    const key = (1 + Math.floor(Math.random() * 0xfffffffe)).toString(16).padStart(8, "0");
    if (!slices.some((slice) => slice.key === key)) return key;
  }
}
