// Turns a job's shards into a request. The --gpu-* options can only lower it.
import type { Config } from "../../policy/config.js";
import { SliceError } from "../../base/errors.js";
import { capacityBytes, toBytes } from "../../policy/grants.js";
import { grantPriority, rankOf } from "../../policy/priority.js";
import type { Request, Settings } from "../../policy/request/request.js";
import { parseSliceSetting, type PrioritySetting } from "../../policy/request/slice-settings.js";
import {
  DEFAULT_WEIGHT,
  MAX_WEIGHT,
  parseCompute,
  parseMemory,
} from "../../policy/request/values.js";
import { formatPercent, MIB, sameUnitFor } from "../../base/units.js";
import type { GpuShare } from "./gres.js";

const SHARDS = "the job's shards";

export type JobOptions = Readonly<{
  memory?: string | undefined;
  compute?: string | undefined;
  priority?: string | undefined;
}>;

export function parseOptions({
  memory,
  compute,
  priority,
}: JobOptions): Settings & PrioritySetting {
  return {
    ...(memory !== undefined && { memory: parseMemory("--gpu-memory", memory) }),
    ...(compute !== undefined && { compute: parseCompute("--gpu-compute", compute) }),
    ...(priority !== undefined && parseSliceSetting("priority", "--gpu-priority", priority)),
  };
}

export function requestFor(shares: readonly GpuShare[], asked: Settings, config: Config): Request {
  const entries = shares.map(
    (share) => [share.gpu.uuid, settingsFor(share, asked, config)] as const,
  );
  return { gpus: Object.fromEntries(entries) };
}

/** A job has the class of its QOS, within the host's maximum, unless it asks for a lower one. */
export function priorityFor(
  qos: string | undefined,
  asked: PrioritySetting,
  config: Config,
): PrioritySetting {
  const [, ofQos] =
    Object.entries(config.slurm?.qosPriority ?? {}).find(([name]) => name === qos?.toLowerCase()) ??
    [];
  const defaults = ofQos ? { priority: ofQos, prioritySource: `QOS ${qos}` } : {};
  const own = grantPriority({}, { isJob: true }, { ...config, default: defaults });
  const { priority, prioritySource } = asked;
  if (!priority) return own;
  if (rankOf(priority) <= rankOf(own.priority)) return { priority, prioritySource };
  throw new SliceError(
    "BAD_REQUEST",
    `--gpu-priority asks for ${priority}, and can only lower the job's priority of ${own.priority ?? "normal"}`,
    "leave it out, or use a QOS to which the administrator has given a higher one",
  );
}

/** Everything rounds down, so that whatever Slurm puts on one GPU also fits there. */
function settingsFor(share: GpuShare, asked: Settings, config: Config): Settings {
  const { gpu, shards, outOf } = share;
  const capacity = capacityBytes(gpu, config);
  const heldBytes = shards < outOf ? Math.floor((capacity * shards) / outOf / MIB) * MIB : capacity;
  const heldPercent = Math.max(1, Math.floor((shards * 1e6) / outOf) / 1e4);

  const bytes = asked.memory ? toBytes(asked.memory, capacity) : heldBytes;
  // A whole GPU is left to admission, which takes its nominal size to mean all of it.
  if (bytes > heldBytes && shards < outOf) {
    const size = sameUnitFor([bytes, heldBytes]);
    throw tooMuch("memory", size(bytes), size(heldBytes), share);
  }
  // A cap takes a window on the GPU, so one above the job's share would crowd its neighbours out.
  if (asked.compute && asked.compute.percent > heldPercent) {
    const wanted = formatPercent(asked.compute.percent);
    throw tooMuch("compute", wanted, formatPercent(heldPercent), share);
  }
  const wholeWeight = Math.min(outOf * DEFAULT_WEIGHT, config.maximum.weight ?? MAX_WEIGHT);
  const isCapped = config.slurm?.compute === "cap";
  return {
    memory: { bytes },
    compute: asked.compute ?? (isCapped ? { percent: heldPercent } : undefined),
    weight: Math.ceil((shards * wholeWeight) / outOf),
    memorySource: asked.memory ? "--gpu-memory" : SHARDS,
    computeSource: asked.compute ? "--gpu-compute" : SHARDS,
    weightSource: SHARDS,
  };
}

function tooMuch(setting: string, wanted: string, held: string, share: GpuShare): SliceError {
  return new SliceError(
    "BAD_REQUEST",
    `--gpu-${setting} asks for ${wanted}, and ${share.shards} of the GPU's ${share.outOf} shards come to ${held}`,
    "ask for less, or for more shards",
  );
}
