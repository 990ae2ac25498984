// A job's slice on one node. The slurmstepd of each step holds it, and the last to end releases it.
import { dirname, join } from "node:path";
import type { Config } from "../../policy/config.js";
import { attachSlice } from "../../inject/attach.js";
import { SliceError } from "../../base/errors.js";
import { checkSupported, libraryDirsOf, readInventory } from "../../gpu/inventory.js";
import * as proc from "../../linux/processes.js";
import { listSlices, type Slice } from "../../store/records.js";
import { admitSlice, amendOwner, isOwnedBy, type OwnerId } from "../../slices/lifecycle.js";
import { readUsage } from "../../slices/status.js";
import { readBytes } from "../../install/host.js";
import { readConf, type ReadText } from "./conf.js";
import { describeNode, type GpuShare, holdingsOf, locateShares } from "./gres.js";
import { checkOciConf } from "./oci-conf.js";
import { reportSince, type Tally, tallyOf } from "./report.js";
import { type JobOptions, parseOptions, requestFor } from "./request.js";

/** `daemon` is the PID of the step's slurmstepd. */
export type Job = Readonly<{ job: string; node: string; daemon: number }>;

/** What the plugin knows of a step. native/slurm/allocation.h explains the allocation's part. */
export type Step = Job &
  JobOptions &
  Readonly<{
    name: string;
    gres: string;
    nodeGres: string;
    slurmConf: string;
    /** The step's CUDA_VISIBLE_DEVICES. */
    visible?: string | undefined;
    /** Set under `--container`. */
    bundle?: string | undefined;
  }>;

/** What a step's later calls need from its first. The plugin keeps it meanwhile. */
export type Ticket = Readonly<{ key: string; tally: Tally; libraryDirs: readonly string[] }>;

export type Beginning = Readonly<{ ticket?: Ticket; visible?: string; notes: readonly string[] }>;

/** A comment in another encoding is no reason to refuse a job. */
const readText: ReadText = (path) => readBytes(path)?.toString();

export function beginStep(config: Config, step: Step): Beginning {
  const asked = parseOptions(step);
  const confDir = dirname(step.slurmConf);
  const gresConf = readConf(readText, join(confDir, "gres.conf"));
  const node = describeNode(step.node, step.nodeGres, gresConf);
  const held = holdingsOf(step.gres);
  if (held.length === 0) {
    const hasAsked = asked.memory ?? asked.compute;
    const note = `the job has no GPU on ${step.node}, so there is no limit to lower`;
    return { notes: hasAsked ? [note] : [] };
  }
  const notes = step.bundle ? checkOciConf(readText, join(confDir, "oci.conf")) : [];

  const inventory = readInventory(config.nvmlLibrary);
  const shares = locateShares(held, node, inventory);
  const gpus = inventory.gpus.filter((gpu) => shares.some((share) => share.gpu === gpu));
  checkSupported(inventory, gpus);

  // The extern step (PrologFlags=Contain) lasts as long as the job, and has no tasks to call us.
  const extern = proc.allPids().filter((pid) => isStepDaemon(pid, step.job, "extern"));
  const holders = [step.daemon, ...extern].flatMap((pid) => proc.identify(pid) ?? []);
  const slice = admitSlice(
    { ...config, default: {} }, // the allocation says it all
    {
      owner: { ...ownerId(step), name: step.name, holders },
      request: requestFor(shares, asked, config),
      gpus,
      hostGpus: [], // the job cannot choose another
    },
  );
  const ticket = {
    key: slice.key,
    tally: tallyOf(readUsage(config.stateDir, slice)),
    libraryDirs: libraryDirsOf(inventory),
  };
  return { ticket, visible: correctVisible(step, shares), notes };
}

/**
 * Slurm puts its own numbers in CUDA_VISIBLE_DEVICES. Where gres.conf lists the GPUs in another
 * order than the driver's, they name a GPU on which the job has no budget.
 */
function correctVisible(step: Step, [share, ...others]: readonly GpuShare[]): string | undefined {
  if (!share || others.length > 0 || share.place === share.gpu.index) return undefined;
  return step.visible === String(share.place) ? share.gpu.uuid : undefined;
}

/** Only by now has Slurm made the job's cgroup. */
export function attachTask(config: Config, { key, libraryDirs }: Ticket, pid: number): void {
  const slice = listSlices(config.stateDir).find((each) => each.key === key);
  if (!slice) {
    throw new SliceError("NOT_FOUND", "the job's slice has ended", "start the step again");
  }
  const cgroup = /^(.+)\/step_[^/]+/.exec(proc.cgroupOf(pid) ?? "")?.[1];
  if (cgroup !== undefined && slice.cgroup === undefined)
    amendOwner(config, key, () => ({ cgroup }));
  attachSlice(config.stateDir, slice, { pid, libraryDirs });
}

/** Returns the lines that the step's output ends with. The extern step has no ticket. */
export function endStep(config: Config, job: Job, ticket: Ticket | undefined): string[] {
  const slice = listSlices(config.stateDir).find((each) => isOwnedBy(each, ownerId(job)));
  if (!slice) return [];
  const othersOf = ({ holders }: Slice): proc.ProcessId[] =>
    holders.filter(({ pid }) => pid !== job.daemon);
  const usage = readUsage(config.stateDir, slice);
  amendOwner(config, slice.key, (current) => ({ holders: othersOf(current) }));

  // A batch script has the last word on its node, and speaks for its steps there.
  const isInScript = othersOf(slice).some(({ pid }) => isStepDaemon(pid, job.job, "batch"));
  return ticket && usage && !isInScript ? reportSince(ticket.tally, slice, usage) : [];
}

function ownerId({ job, node }: Job): OwnerId {
  return { engine: "slurm", id: job, scope: node };
}

/** Any user's program can take the title, but only root can have it in root's name. */
function isStepDaemon(pid: number, job: string, step: "batch" | "extern"): boolean {
  const title = proc.readProcFile(pid, "cmdline") ?? "";
  if (!title.startsWith(`slurmstepd: [${job}.${step}`)) return false;
  return /^Uid:\t0\t/m.test(proc.readProcFile(pid, "status") ?? "");
}
