// Chooses GPUs for a slice, by what each of them really has available.
import { SliceError } from "../base/errors.js";
import { formatPercent, GIB, sameUnitFor } from "../base/units.js";
import { roomOn } from "./admission.js";
import { capacityBytes } from "./grants.js";
import { swapLoadOn } from "./swap-load.js";
import { type Candidate, type Grant, grantOn, type Policy, type Reservation } from "./types.js";

/** A slice wants `count` of these grants, each of which is for another GPU. */
export type Demand = Readonly<{ options: readonly Grant[]; count: number; isSwapping?: boolean }>;

/** What a new slice can have of a GPU. */
export type Availability = Readonly<{
  gpu: Candidate;
  /** As a reservation, which has to leave the swapping slices room to run. */
  memoryBytes: number;
  /** As the limit of a swapping slice. */
  swapLimitBytes: number;
  /** With no slice ever having to move. Negative if the swapping slices already take turns. */
  spareBytes: number;
  computePercent: number;
  sliceCount: number;
  highCount: number;
}>;

type Option = Readonly<{
  grant: Grant;
  available: Availability;
  /** The largest limit that this kind of slice can have there. */
  roomBytes: number;
  /** Of `spareBytes`, once the slice is there. */
  leftBytes: number;
}>;

/**
 * The memory that is neither reserved nor in use outside any limit. The swapping slices share it.
 * Use outside any limit is charged to `reservedMemory` first, and only then to the free memory.
 */
export function availableBytes(
  gpu: Candidate,
  slices: readonly Reservation[],
  policy: Policy,
): number {
  const heldBackBytes = gpu.usableBytes - capacityBytes(gpu, policy);
  const uncoveredBytes = Math.max(0, gpu.unreservedBytes - heldBackBytes);
  return Math.max(0, roomOn(gpu, slices, policy).free.memoryBytes - uncoveredBytes);
}

/** The largest new reservation: it has to leave room for each swapping slice in turn. */
export function reservableBytes(
  gpu: Candidate,
  slices: readonly Reservation[],
  policy: Policy,
): number {
  return Math.max(0, availableBytes(gpu, slices, policy) - swapLoadOn(gpu, slices).neededBytes);
}

export function availabilityOf(
  gpus: readonly Candidate[],
  slices: readonly Reservation[],
  policy: Policy,
): Availability[] {
  return gpus.map((gpu) => {
    const [bytes, load] = [availableBytes(gpu, slices, policy), swapLoadOn(gpu, slices)];
    return {
      gpu,
      memoryBytes: Math.max(0, bytes - load.neededBytes),
      swapLimitBytes: Math.max(0, bytes - load.unmovableBytes),
      spareBytes: bytes - load.limitBytes,
      computePercent: roomOn(gpu, slices, policy).free.computePercent,
      sliceCount: slices.filter((slice) => grantOn(slice, gpu)).length,
      highCount: slices.filter((slice) => grantOn(slice, gpu)?.priority === "high").length,
    };
  });
}

/**
 * The chosen grants in the host's order, or undefined if too few GPUs have room. Each GPU that has
 * room is tried with its nearest neighbours, and the group that is closest together wins. But
 * first of all, high slices are kept apart, since neither would yield to the other. Next
 * come the GPUs on which no slice would have to move.
 */
export function place(
  demand: Demand,
  gpus: readonly Availability[],
  policy: Policy,
): Grant[] | undefined {
  const ranked = optionsOf(demand, gpus)
    .filter((option) => shortfallOf(option) === 0)
    .sort((a, b) => compareOptions(a, b, policy));
  if (ranked.length < demand.count) return undefined;
  // Sorting is stable, so among equal distances the ranking decides.
  const [best = []] = ranked
    .map((first) =>
      ranked
        .toSorted(
          (a, b) =>
            highPeers(a) - highPeers(b) ||
            forcesMoves(a) - forcesMoves(b) ||
            distance(first, a) - distance(first, b),
        )
        .slice(0, demand.count),
    )
    .sort((a, b) => totalDistance(a) - totalDistance(b));
  return best.map(({ grant }) => grant).sort((a, b) => a.index - b.index);
}

/** The GPUs on which the least has to end before the demand fits. Fewer, if some are unusable. */
export function closestToFitting(demand: Demand, gpus: readonly Availability[]): Grant[] {
  return optionsOf(demand, gpus)
    .sort((a, b) => shortfallOf(a) - shortfallOf(b))
    .slice(0, demand.count)
    .map(({ grant }) => grant);
}

export function noRoomFor(demand: Demand, gpus: readonly Availability[]): SliceError {
  const options = optionsOf(demand, gpus);
  const size = sameUnitFor(options.map(({ roomBytes }) => roomBytes));
  const rooms = options.map(
    ({ available: { gpu, computePercent }, roomBytes }) =>
      `GPU ${gpu.index} has ${size(roomBytes)} and ${formatPercent(computePercent)} free`,
  );
  const lack = demand.count === 1 ? "no GPU has room" : `fewer than ${demand.count} GPUs have room`;
  const problem = `${lack} (${rooms.join(", ") || "none can have slices now"})`;
  const remedy = "request less, or queue for room with gpuslice.wait or `run --wait`";
  return new SliceError("OVER_CAPACITY", problem, remedy);
}

function optionsOf({ options, isSwapping }: Demand, gpus: readonly Availability[]): Option[] {
  return options.flatMap((grant) => {
    const available = gpus.find(({ gpu }) => gpu.uuid === grant.uuid);
    if (!available) return [];
    const roomBytes = isSwapping ? available.swapLimitBytes : available.memoryBytes;
    return {
      grant,
      available,
      roomBytes,
      leftBytes: available.spareBytes - (grant.memoryBytes ?? 0),
    };
  });
}

/** What is missing of the scarcer resource, as a fraction of the whole GPU. */
function shortfallOf({ grant, available, roomBytes }: Option): number {
  const missingPercent = (grant.computePercent ?? 0) - available.computePercent;
  const missingBytes = (grant.memoryBytes ?? 0) - roomBytes;
  return Math.max(0, missingBytes / grant.usableBytes, missingPercent / 100);
}

/**
 * `pack` is best fit, which keeps large gaps for large requests; `spread` is worst fit. A slice with
 * no memory limit goes to the least busy GPU that is not full. Where slices will have to move, the
 * GPU that is the least overfull comes first.
 */
function compareOptions(a: Option, b: Option, { placement }: Policy): number {
  if (forcesMoves(a) || forcesMoves(b)) return b.leftBytes - a.leftBytes;
  const byMemory =
    a.grant.memoryBytes === null
      ? Number(a.leftBytes < GIB) - Number(b.leftBytes < GIB)
      : (a.leftBytes - b.leftBytes) * (placement === "pack" ? 1 : -1);
  return (
    byMemory ||
    a.available.gpu.utilizationPercent - b.available.gpu.utilizationPercent ||
    b.leftBytes - a.leftBytes ||
    a.available.sliceCount - b.available.sliceCount
  );
}

function forcesMoves({ leftBytes }: Option): number {
  return Number(leftBytes < 0);
}

function highPeers({ grant, available }: Option): number {
  return grant.priority === "high" ? available.highCount : 0;
}

function distance(from: Option, to: Option): number {
  return from === to ? -1 : (from.available.gpu.distances?.[to.grant.uuid] ?? 0);
}

function totalDistance(group: readonly Option[]): number {
  return group.reduce(
    (sum, from) => group.reduce((inner, to) => inner + distance(from, to), sum),
    0,
  );
}
