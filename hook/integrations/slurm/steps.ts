// A job's slice on one node. The slurmstepd of each step holds it, and the last to end releases it.
import { dirname, join } from "node:path";
import { SliceError, tolerate } from "../../base/errors.js";
import { libraryDirsOf, readInventory } from "../../gpu/inventory.js";
import { attachSlice } from "../../inject/attach.js";
import { readIfExists } from "../../linux/files.js";
import { inMountNamespace } from "../../linux/namespaces.js";
import * as proc from "../../linux/processes.js";
import { userNameOf } from "../../linux/users.js";
import type { Config } from "../../policy/config.js";
import { createSlice } from "../../slices/create.js";
import { dropHolder, releaseSlices } from "../../slices/release.js";
import type { SliceSpec } from "../../slices/spec.js";
import { updateOwner } from "../../slices/update.js";
import { holdWholeGpus } from "../../slices/whole-gpus.js";
import { hasPid } from "../../store/holders.js";
import { listSlices } from "../../store/listing.js";
import { dropOtherSlicesMounts } from "../../store/propagation.js";
import { isOwnedBy, type OwnerId, type Slice } from "../../store/records.js";
import { readUsage } from "../../store/usage-file.js";
import { readConf, type ReadText } from "./conf.js";
import { findHostDaemon, inHostMounts, isStepDaemon } from "./daemons.js";
import {
  allocationsOf,
  describeNode,
  type GpuShare,
  locateShares,
  namesFromConf,
  type NodeGpus,
} from "./gres.js";
import { checkOciConf } from "./oci-conf.js";
import { type FaultCounts, faultCountsOf, reportSince } from "./report.js";
import { type JobOptions, parseOptions, priorityFor, requestFor } from "./request.js";

/** `daemon` is the PID of the step's slurmstepd. */
export type Job = Readonly<{ job: string; node: string; daemon: number }>;

/** What the plugin knows of a step. native/slurm/allocation.h explains the allocation's part. */
export type Step = Job &
  JobOptions &
  Readonly<{
    name: string;
    /** The job's user. A plugin from an earlier release does not say. */
    uid?: number | undefined;
    /** Only where Slurm keeps accounts. */
    qos?: string | undefined;
    gres: string;
    nodeGres: string;
    slurmConf: string;
    /** The step's CUDA_VISIBLE_DEVICES. */
    visible?: string | undefined;
    /** Set under `--container`. */
    bundle?: string | undefined;
  }>;

/** What a step's later calls need from its first. The plugin keeps it as JSON, also across an upgrade. */
export type StepState = Readonly<{
  key: string;
  /** The counts when the step began, so that it reports only its own refusals. */
  tally: FaultCounts;
  libraryDirs: readonly string[];
  hostDaemon?: proc.ProcessId | undefined;
}>;

export type StepStart = Readonly<{ state?: StepState; visible?: string; notes: readonly string[] }>;

/** A comment in another encoding is no reason to refuse a job. */
const readText: ReadText = (path) => readIfExists(path)?.toString();

export function beginStep(config: Config, step: Step): StepStart {
  const asked = parseOptions(step);
  const node = readNode(step);
  const allocations = allocationsOf(step.gres);
  if (allocations.length === 0) {
    const hasAsked = asked.memory ?? asked.compute ?? asked.priority;
    const note = `the job has no GPU on ${step.node}, so there is no limit to lower`;
    return { notes: hasAsked ? [note] : [] };
  }
  const notes = step.bundle ? checkOciConf(readText, confPath(step, "oci.conf")) : [];

  const inventory = readInventory(config.nvmlLibrary);
  const shares = locateShares(allocations, node, inventory);

  const extern = externDaemonsOf(step);
  const spec: SliceSpec = {
    kind: "job",
    user: step.uid === undefined ? undefined : userNameOf(step.uid),
    request: { ...requestFor(shares, asked, config), ...priorityFor(step.qos, asked, config) },
    gpus: { names: shares.map(({ gpu }) => gpu.uuid) },
    injection: { into: "nothing-yet" },
    owner: { ...ownerId(step), name: step.name, holders: holdersOf(step, extern) },
  };
  const hostDaemon = findHostDaemon(step.daemon, extern);
  const slice = inHostMounts(hostDaemon, () => createSlice(config, spec, () => ({ inventory })));
  if (!slice) return { notes };
  const state = {
    key: slice.key,
    tally: faultCountsOf(inHostMounts(hostDaemon, () => readUsage(config.stateDir, slice))),
    libraryDirs: libraryDirsOf(inventory),
    hostDaemon,
  };
  return { state, visible: correctVisible(step, shares), notes };
}

/** For a job with whole GPUs and no slice. It seldom needs the driver, so the step does not wait. */
export function markStep(config: Config, step: Step): void {
  const node = readNode(step);
  const allocations = allocationsOf(step.gres);
  const gpus =
    namesFromConf(allocations, node) ??
    locateShares(allocations, node, readInventory(config.nvmlLibrary)).map(({ gpu }) => gpu.uuid);
  holdWholeGpus(config, holdersOf(step, externDaemonsOf(step)), gpus);
}

function confPath({ slurmConf }: Step, name: string): string {
  return join(dirname(slurmConf), name);
}

function readNode(step: Step): NodeGpus {
  return describeNode(step.node, step.nodeGres, readConf(readText, confPath(step, "gres.conf")));
}

/** The extern step (PrologFlags=Contain) lasts as long as the job, and has no tasks to call us. */
function externDaemonsOf({ job }: Job): number[] {
  return proc.allPids().filter((pid) => isStepDaemon(pid, job, "extern"));
}

function holdersOf({ daemon }: Job, extern: readonly number[]): proc.ProcessId[] {
  return [daemon, ...extern].flatMap((pid) => proc.identify(pid) ?? []);
}

/**
 * Slurm puts its own numbers in CUDA_VISIBLE_DEVICES. Where gres.conf lists the GPUs in another
 * order than the driver's, they name a GPU on which the job has no slice.
 */
function correctVisible(step: Step, [share, ...others]: readonly GpuShare[]): string | undefined {
  if (!share || others.length > 0 || share.slurmIndex === share.gpu.index) return undefined;
  return step.visible === String(share.slurmIndex) ? share.gpu.uuid : undefined;
}

/** Limits one task. */
export function attachTask(config: Config, state: StepState, pid: number): void {
  inHostMounts(state.hostDaemon, () => attachToSlice(config, state, pid));
}

/** The job's cgroup is recorded here, because Slurm had not made it earlier. */
function attachToSlice(config: Config, { key, libraryDirs }: StepState, pid: number): void {
  const slice = listSlices(config.stateDir).find((each) => each.key === key);
  if (!slice) {
    throw new SliceError("NOT_FOUND", "the job's slice has ended", "start the step again");
  }
  const cgroup = /^(.+)\/step_[^/]+/.exec(proc.cgroupOf(pid) ?? "")?.[1];
  if (cgroup !== undefined && slice.cgroup === undefined)
    updateOwner(config, key, () => ({ cgroup }));
  attachSlice(config.stateDir, slice, { pid, libraryDirs });
  tolerate(["ENOENT"], () =>
    inMountNamespace(pid, () => dropOtherSlicesMounts(config.stateDir, key)),
  );
}

/** Returns the lines that the step's output ends with. The extern step has no state. */
export function endStep(config: Config, job: Job, state: StepState | undefined): string[] {
  return inHostMounts(state?.hostDaemon, () => leaveSlice(config, job, state));
}

function leaveSlice(config: Config, job: Job, state: StepState | undefined): string[] {
  const slice = listSlices(config.stateDir).find((each) => isOwnedBy(each, ownerId(job)));
  if (!slice) {
    // Steps that run in their jobs' PID namespaces cannot tell that another job's slice is dead.
    releaseSlices(config);
    return [];
  }
  const othersOf = ({ holders }: Slice): proc.ProcessId[] =>
    holders.filter((holder) => !hasPid(holder, job.daemon));
  const usage = readUsage(config.stateDir, slice);
  dropHolder(config, slice.key, job.daemon);

  // The batch step ends last on its node, and its report covers the steps that it started.
  const isInScript = othersOf(slice).some(({ pid }) => isStepDaemon(pid, job.job, "batch"));
  return state && usage && !isInScript ? reportSince(state.tally, slice, usage) : [];
}

function ownerId({ job, node }: Job): OwnerId {
  return { engine: "slurm", id: job, scope: node };
}
