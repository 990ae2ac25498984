// The queue: which waiting slices can be admitted now, and why the others cannot.
//
// Slices are served by priority, and then in order of arrival. The first one that lacks room is the head. It earmarks the
// GPUs that are closest to fitting it, so that smaller requests cannot take the room as it appears.
import { SliceError } from "../base/errors.js";
import { quote } from "../base/text.js";
import { formatBytes, formatPercent } from "../base/units.js";
import {
  type Availability,
  availabilityOf,
  closestToFitting,
  type Demand,
  noRoomFor,
  place,
} from "./placement.js";
import { priorityOf, rankOf } from "./priority.js";
import { quotaRefusal } from "./quotas.js";
import { hostMemoryRefusal } from "./swap-admission.js";
import {
  type Candidate,
  type Grant,
  isActive,
  type Policy,
  type Reservation,
  swaps,
} from "./types.js";

/** The head earmarks GPUs for this long, then lets others pass for as long, and so on. */
export const EARMARK_MS = 3_600_000;

export type QueueInput<S extends Reservation> = Readonly<{
  policy: Policy;
  /** Oldest first. */
  slices: readonly S[];
  candidates: readonly Candidate[];
  /** Called only for a swapping slice. */
  hostRamBytes: () => number;
  nowMs: number;
}>;

/** `reason` is short and has no figure that changes. `refusal` is for a request that will not wait. */
export type Obstacle = Readonly<{ reason: string; refusal: () => SliceError }>;

export type Earmark = Readonly<{ name: string; gpus: readonly Grant[] }>;

export type QueuePlan<S> = Readonly<{
  admitted: ReadonlyMap<S, Grant[]>;
  blocked: ReadonlyMap<S, Obstacle>;
  head: S | undefined;
  earmark: Earmark | undefined;
}>;

/** The waiting slices in the order of service, without those whose deadline has passed. */
export function queueOf<S extends Reservation>(slices: readonly S[], nowMs: number): S[] {
  return slices
    .filter((slice) => !isActive(slice) && !hasExpired(slice, nowMs))
    .sort((a, b) => rankOf(priorityOf(b)) - rankOf(priorityOf(a)));
}

export function hasExpired({ waiting }: Reservation, nowMs: number): boolean {
  return waiting?.deadline !== undefined && Date.parse(waiting.deadline) <= nowMs;
}

export function planQueue<S extends Reservation>(input: QueueInput<S>): QueuePlan<S> {
  const { policy, slices, candidates, nowMs } = input;
  const [admitted, blocked] = [new Map<S, Grant[]>(), new Map<S, Obstacle>()];
  const active: Reservation[] = slices.filter(isActive);
  let gpus = availabilityOf(candidates, active, policy);
  let head: S | undefined;
  let earmark: Earmark | undefined;

  for (const slice of queueOf(slices, nowMs)) {
    if (Date.parse(slice.waiting?.retryAt ?? "") > nowMs) continue; // it keeps its reason
    const demand = {
      options: slice.gpus,
      count: slice.waiting?.count ?? slice.gpus.length,
      isSwapping: swaps(slice),
    };
    const open = gpus.filter(({ gpu }) => !earmark?.gpus.some(({ uuid }) => uuid === gpu.uuid));
    const grants = place(demand, open, policy);
    const wanted = grants ?? closestToFitting(demand, gpus);
    const overQuota = quotaRefusal(slice, { wanted }, active, policy);
    const overHostMemory = swaps(slice) && hostMemoryRefusal(wanted, active, input);
    if (overQuota) {
      blocked.set(slice, { reason: "its user's quota is in use", refusal: () => overQuota });
    } else if (overHostMemory) {
      const reason = "the host RAM for swap is in use";
      blocked.set(slice, { reason, refusal: () => overHostMemory });
    } else if (grants) {
      admitted.set(slice, grants);
      active.push({ ...slice, state: "active", gpus: grants });
      gpus = availabilityOf(candidates, active, policy);
    } else {
      blocked.set(slice, obstacleTo(demand, gpus, earmark, policy));
      if (head || wanted.length < demand.count) continue; // without usable GPUs it holds up nobody
      head = slice;
      if (isEarmarking(slice, nowMs)) earmark = { name: slice.name, gpus: wanted };
    }
  }
  return { admitted, blocked, head, earmark };
}

function isEarmarking({ waiting }: Reservation, nowMs: number): boolean {
  const elapsedMs = waiting?.headSince === undefined ? 0 : nowMs - Date.parse(waiting.headSince);
  return elapsedMs % (2 * EARMARK_MS) < EARMARK_MS;
}

function obstacleTo(
  demand: Demand,
  gpus: readonly Availability[],
  earmark: Earmark | undefined,
  policy: Policy,
): Obstacle {
  if (earmark && place(demand, gpus, policy)) {
    const reason = `the room is kept for ${quote(earmark.name)}, which is ahead in the queue`;
    return { reason, refusal: () => earmarkRefusal(earmark) };
  }
  return {
    reason: `no room for ${describeDemand(demand)}`,
    refusal: () => noRoomFor(demand, gpus),
  };
}

export function earmarkRefusal({ name, gpus }: Earmark): SliceError {
  const indexes = gpus.map(({ index }) => index).join(", ");
  const problem = `the room on GPU ${indexes} is kept for ${quote(name)}, which is first in the queue`;
  return new SliceError(
    "OVER_CAPACITY",
    problem,
    "queue behind it, or try again when `gpuslice ps` shows it active",
  );
}

function describeDemand({ options, count }: Demand): string {
  const { memoryBytes = null, computePercent = null } = options[0] ?? {};
  const amounts = [
    ...(memoryBytes === null ? [] : [formatBytes(memoryBytes)]),
    ...(computePercent === null ? [] : [`${formatPercent(computePercent)} of the time`]),
  ];
  const indexes = options.map(({ index }) => index).join(",");
  const where = count === options.length ? `GPU ${indexes}` : `any ${count} of GPUs ${indexes}`;
  return `${amounts.join(" and ") || "a slice"} on ${where}`;
}
