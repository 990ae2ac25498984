// The one place that says whether something needs a slice, on which GPUs, and whether it fits.
import { SliceError } from "../base/errors.js";
import { checkAdmission } from "./admission.js";
import { checkSupported, selectGpus } from "./gpus.js";
import { planGrants } from "./grants.js";
import { type Candidate, pickGpu } from "./placement.js";
import { isEmpty, type Request, sourcesOf } from "./request/request.js";
import type { Gpu, Grant, Inventory, Policy, Reservation } from "./types.js";

export type GivenGpus = Readonly<{
  /** In the spellings that `selectGpus` takes. */
  names: readonly string[];
  /** For a container with no GPU, or with all the host's devices and no driver to use them. */
  areUnused?: boolean;
  /** Why a container has all the host's GPUs, whatever it asked its engine for: "is privileged". */
  reason?: string;
}>;

/** Something that may need a slice: a container, a command under `gpuslice run`, or a Slurm job. */
export type Workload = Readonly<{
  kind: "container" | "command" | "job";
  request: Request;
  gpus: GivenGpus | Readonly<{ anyOf: readonly Candidate[] }>;
}>;

export type HostState = Readonly<{
  policy: Policy;
  inventory: Inventory;
  slices: readonly Reservation[];
}>;

/**
 * The first step of `decide`, which needs neither the driver nor the state lock. A fact that is not
 * known (the policy of a broken configuration, GPUs not yet looked up) is assumed to call for a slice.
 */
export function needsSlice(request: Request, policy?: Policy, gpus?: Workload["gpus"]): boolean {
  if (!isEmpty(request) || (gpus && "anyOf" in gpus)) return true;
  if (policy && !limitsEveryContainer(policy)) return false;
  return !gpus?.areUnused;
}

function limitsEveryContainer({ default: defaults, maximum }: Policy): boolean {
  return !isEmpty(defaults) || maximum.memory !== undefined || maximum.compute !== undefined;
}

/** The grant on each of the slice's GPUs, or none if no slice is needed. A refusal is thrown. */
export function decide(workload: Workload, host: HostState): Grant[] {
  if (!needsSlice(workload.request, host.policy, workload.gpus)) return [];
  checkHasGpus(workload);
  try {
    return admit(workload, host);
  } catch (error) {
    throw explainExtraGpus(error, workload);
  }
}

function admit(workload: Workload, host: HostState): Grant[] {
  const gpus = chooseGpus(workload, host);
  if (gpus.length === 0) return [];

  // Slurm's allocation replaces the host's defaults, and a job cannot move to another GPU.
  const isJob = workload.kind === "job";
  const policy = isJob ? { ...host.policy, default: {} } : host.policy;
  const alternatives = isJob ? [] : host.inventory.gpus.filter(({ isMig }) => !isMig);
  const wanted = planGrants(workload.request, gpus, policy);
  checkAdmission({ wanted, others: host.slices, alternatives, policy });
  return wanted;
}

function chooseGpus({ kind, request, gpus }: Workload, host: HostState): Gpu[] {
  if ("anyOf" in gpus) return [pickGpu(request, gpus.anyOf, host.slices, host.policy)];
  // MIG has limits of its own, so the host's defaults do not apply to it.
  const skipsMig = kind === "container" && isEmpty(request);
  const chosen = selectGpus(host.inventory, gpus.names).filter(({ isMig }) => !(isMig && skipsMig));
  if (chosen.length > 0) checkSupported(host.inventory, chosen);
  return chosen;
}

function explainExtraGpus(cause: unknown, { gpus }: Workload): unknown {
  if (!(cause instanceof SliceError) || "anyOf" in gpus || !gpus.reason || gpus.names.length < 2)
    return cause;
  const problem = `the container ${gpus.reason}, so it can open ${gpus.names.length} GPUs whatever --gpus says, and its slice covers them all: ${cause.problem}`;
  return new SliceError(cause.code, problem, "give it only the GPUs that it needs", { cause });
}

/** The second step of `decide`. It comes before NVML is loaded, since the host may have no driver. */
export function checkHasGpus({ kind, request, gpus }: Workload): void {
  if ("anyOf" in gpus || gpus.names.length > 0) return;
  const remedy =
    kind === "container"
      ? "give it one (`--gpus device=0`, `--device nvidia.com/gpu=0`), or drop the request"
      : "name one with --gpus; `nvidia-smi -L` lists them";
  const sources = sourcesOf(request).join(", ") || "by the host's default";
  const problem = `the ${kind} asks for a slice of a GPU (${sources}), but has no GPU`;
  throw new SliceError("NO_GPU", problem, remedy);
}
