// The one place that says whether something needs a slice, on which GPUs, and whether it fits.
import { SliceError } from "../base/errors.js";
import { checkAdmission, checkSliceCount, withoutMemory } from "./admission.js";
import { demandOf, type GivenGpus, selectionOf, type Workload } from "./demand.js";
import type { Demand } from "./placement.js";
import { earmarkRefusal, planQueue } from "./queue.js";
import { quotaRefusal } from "./quotas.js";
import { isEmpty, type Request, sourcesOf } from "./request/request.js";
import { checkSwapRoom, hostMemoryRefusal } from "./swap-admission.js";
import { totalLimitBytes } from "./swap-load.js";
import {
  checkCanSwap,
  checkDriverCanSwap,
  checkHasLimits,
  type SwapFacts,
  swapWishOf,
} from "./swap-support.js";
import {
  type Candidate,
  type Grant,
  type Inventory,
  type Policy,
  type Reservation,
  type Swap,
  swaps,
  type Waiting,
} from "./types.js";

export type HostState = Readonly<{
  policy: Policy;
  inventory: Inventory;
  /** Oldest first. */
  slices: readonly Reservation[];
  /** The driver's figures. Only where `needsCandidates` says so, or a slice waits or swaps. */
  candidates?: readonly Candidate[] | undefined;
  /** Called only for a swapping slice. */
  hostRamBytes: () => number;
  nowMs?: number;
}>;

/** With `waiting`, the slice has to queue, and `gpus` has a grant for each GPU that it could get. */
export type Decision = Readonly<{
  gpus: readonly Grant[];
  waiting?: Waiting;
  /** For a swapping slice. Its allowances are 0 until room is made for it. */
  swap?: Swap;
  /** Why it gets a reservation, though swap was preferred. */
  noSwapReason?: string;
}>;

/**
 * The first step of `decide`, which needs neither the driver nor the state lock. A fact that is not
 * known (the policy of a broken configuration, GPUs not yet looked up) is assumed to call for a slice.
 */
export function needsSlice(request: Request, policy?: Policy, gpus?: GivenGpus): boolean {
  if (!isEmpty(request)) return true;
  if (policy && !limitsEveryContainer(policy)) return false;
  return !gpus?.areUnused;
}

function limitsEveryContainer({ default: defaults, maximum, quotas }: Policy): boolean {
  const hasDefault = !isEmpty({ ...defaults, wait: undefined, swap: undefined });
  return hasDefault || [maximum.memory, maximum.compute, quotas].some((set) => set !== undefined);
}

/** The second step. It comes before NVML is loaded, since the host may have no driver. */
export function checkHasGpus({ kind, request, gpus }: Workload): void {
  if (gpus.names.length > 0) return;
  const remedy =
    kind === "container"
      ? "give it one (`--gpus device=0`, `--device nvidia.com/gpu=0`), or drop the request"
      : "name one with --gpus; `nvidia-smi -L` lists them";
  const sources = sourcesOf(request).join(", ") || "by the host's default";
  const problem = `the ${kind} asks for a slice of a GPU (${sources}), but has no GPU`;
  throw new SliceError("NO_GPU", problem, remedy);
}

/** Placement, the queue and swap count memory in use outside any limit. A named reservation does not. */
export function needsCandidates(
  workload: Pick<Workload, "kind" | "request">,
  policy: Policy,
): boolean {
  return usesQueue(workload, policy) || swapWishOf(workload, policy) !== undefined;
}

function usesQueue(workload: Pick<Workload, "kind" | "request">, policy: Policy): boolean {
  const { select, wait } = selectionOf(workload, policy);
  return "count" in select || wait.seconds !== 0;
}

/** The third step: all that does not depend on other slices. It refuses what could never fit. */
export function checkRequest(
  workload: Workload,
  policy: Policy,
  inventory: Inventory,
): Demand | undefined {
  if (!needsSlice(workload.request, policy, workload.gpus)) return undefined;
  checkHasGpus(workload);
  return explainingExtraGpus(workload, policy, () => demandOf(workload, policy, inventory));
}

/** Undefined if no slice is needed. A refusal is thrown. */
export function decide(workload: Workload, host: HostState): Decision | undefined {
  const demand = checkRequest(workload, host.policy, host.inventory);
  if (!demand) return undefined;
  checkSliceCount(host.slices);
  return explainingExtraGpus(workload, host.policy, () => {
    const wish = swapWishOf(workload, host.policy);
    if (wish === "required") return admitSwapping(workload, demand, host);
    return (wish ? admitSwappingIfAble : admit)(workload, demand, host);
  });
}

function admit(workload: Workload, demand: Demand, host: HostState): Decision {
  const path = usesQueue(workload, host.policy) ? admitThroughQueue : admitAsNamed;
  return path(workload, demand, host);
}

/** Its GPUs may not be chosen yet, so it is judged by the largest limits that it could get. */
function admitSwapping(workload: Workload, demand: Demand, host: HostState): Decision {
  checkHasLimits(demand.options);
  const largest = demand.options
    .toSorted((a, b) => (b.memoryBytes ?? 0) - (a.memoryBytes ?? 0))
    .slice(0, demand.count);
  checkDriverCanSwap(host.inventory.driverVersion);
  checkCanSwap(largest, workload.swapFacts ?? {}, host.policy);
  const neverFits = hostMemoryRefusal(largest, [], host);
  if (neverFits) throw neverFits;
  return { ...admit(workload, { ...demand, isSwapping: true }, host), swap: newSwap(host.policy) };
}

function admitSwappingIfAble(workload: Workload, demand: Demand, host: HostState): Decision {
  let noSwapReason: string;
  try {
    return admitSwapping(workload, demand, host);
  } catch (error) {
    if (!(error instanceof SliceError)) throw error;
    noSwapReason = error.problem;
  }
  try {
    return { ...admit(workload, demand, host), noSwapReason };
  } catch (cause) {
    if (!(cause instanceof SliceError) || cause.problem === noSwapReason) throw cause;
    const problem = `${cause.problem}. Nor can it swap: ${noSwapReason}`;
    throw new SliceError(cause.code, problem, cause.remedy, { cause });
  }
}

function newSwap(policy: Policy): Swap {
  return { allowances: {}, hostAllowanceBytes: 0, timeoutMs: policy.swap.timeoutMs };
}

/** A Slurm job counts against quotas, but Slurm has admitted it, and it cannot move to another GPU. */
function admitAsNamed(workload: Workload, demand: Demand, host: HostState): Decision {
  const { options, isSwapping = false } = demand;
  const { policy, inventory, slices, candidates = [] } = host;
  const isJob = workload.kind === "job";
  const overQuota = !isJob && quotaRefusal(workload, { wanted: options }, slices, policy);
  if (overQuota) throw overQuota;
  const alternatives = isJob ? [] : inventory.gpus.filter(({ isMig }) => !isMig);
  const reserved = isSwapping ? options.map(withoutMemory) : options;
  checkAdmission({ wanted: reserved, others: slices, alternatives, policy });
  checkSwapRoom({ wanted: options, isSwapping, others: slices, candidates, policy });
  const overHostMemory = isSwapping && hostMemoryRefusal(options, slices, host);
  if (overHostMemory) throw overHostMemory;
  return { gpus: options };
}

/** The newcomer joins the queue, last in its class. If it cannot be served at once, it waits or is refused. */
function admitThroughQueue(
  workload: Workload,
  { options, count, isSwapping }: Demand,
  host: HostState,
): Decision {
  const { policy, candidates = [], nowMs = Date.now() } = host;
  const { user, groups } = workload;
  const newcomer: Reservation = {
    name: "",
    user,
    groups,
    state: "waiting",
    gpus: options,
    waiting: { count, reason: "" },
    swap: isSwapping ? newSwap(policy) : undefined,
  };
  const plan = planQueue({ ...host, candidates, nowMs, slices: [...host.slices, newcomer] });
  const obstacle = plan.blocked.get(newcomer);
  if (!obstacle) return { gpus: plan.admitted.get(newcomer) ?? [] };

  const { seconds } = selectionOf(workload, policy).wait;
  if (seconds === 0) throw obstacle.refusal();
  const deadline = seconds === null ? undefined : new Date(nowMs + seconds * 1000).toISOString();
  return { gpus: options, waiting: { count, deadline, reason: obstacle.reason } };
}

/** Refuses new limits for a running slice that do not fit. Lowering a limit always succeeds. */
export function checkChange(
  slice: Reservation,
  wanted: readonly Grant[],
  host: Omit<HostState, "inventory">,
  swapFacts: SwapFacts = {},
): void {
  const { policy, candidates = [], nowMs = Date.now() } = host;
  const [held, others] = [slice.gpus, host.slices.filter((other) => other !== slice)];
  const isSwapping = swaps(slice);
  if (isSwapping) checkHasLimits(wanted);
  const reserved = isSwapping ? wanted.map(withoutMemory) : wanted;
  checkAdmission({ wanted: reserved, held, others, alternatives: [], policy });
  checkSwapRoom({ wanted, held, isSwapping, others, candidates, policy });
  if (isSwapping && totalLimitBytes(wanted) > totalLimitBytes(held)) {
    checkCanSwap(wanted, swapFacts, policy);
    const overHostMemory = hostMemoryRefusal(wanted, others, host);
    if (overHostMemory) throw overHostMemory;
  }
  if (slice.engine === "slurm") return;
  const overQuota = quotaRefusal(slice, { wanted, held }, others, policy);
  if (overQuota) throw overQuota;

  const { earmark } = planQueue({ ...host, candidates, nowMs });
  const raised = wanted.filter((grant, position) =>
    (["memoryBytes", "computePercent"] as const).some(
      (key) => (grant[key] ?? Infinity) > (held[position]?.[key] ?? Infinity),
    ),
  );
  if (earmark?.gpus.some((gpu) => raised.some(({ uuid }) => uuid === gpu.uuid)))
    throw earmarkRefusal(earmark);
}

function explainingExtraGpus<T>(workload: Workload, policy: Policy, action: () => T): T {
  try {
    return action();
  } catch (cause) {
    const { reason, names } = workload.gpus;
    const hasChosen = workload.request.select ?? policy.default.select;
    if (!(cause instanceof SliceError) || !reason || names.length < 2 || hasChosen) throw cause;
    const problem =
      `the container ${reason}, so it can open ${names.length} GPUs whatever --gpus says, ` +
      `and its slice covers them all: ${cause.problem}`;
    const remedy = "choose among them with gpuslice.gpus=device=N or gpuslice.gpus=auto";
    throw new SliceError(cause.code, problem, remedy, { cause });
  }
}
