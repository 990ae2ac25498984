// Chooses GPUs for a slice, by what each of them really has available.
import { SliceError } from "../base/errors.js";
import { formatPercent, GIB, sameUnitFor } from "../base/units.js";
import { roomOn } from "./admission.js";
import { capacityBytes } from "./grants.js";
import { type Candidate, type Grant, grantOn, type Policy, type Reservation } from "./types.js";

/** A slice wants `count` of these grants, each of which is for another GPU. */
export type Demand = Readonly<{ options: readonly Grant[]; count: number }>;

/** What a new slice can have of a GPU. */
export type Availability = Readonly<{
  gpu: Candidate;
  memoryBytes: number;
  computePercent: number;
  sliceCount: number;
  highCount: number;
}>;

type Option = Readonly<{ grant: Grant; available: Availability; leftBytes: number }>;

/** Memory in use outside any limit is charged to `reservedMemory` first, and only then to the free memory. */
export function availableBytes(
  gpu: Candidate,
  slices: readonly Reservation[],
  policy: Policy,
): number {
  const heldBackBytes = gpu.usableBytes - capacityBytes(gpu, policy);
  const uncoveredBytes = Math.max(0, gpu.unreservedBytes - heldBackBytes);
  return Math.max(0, roomOn(gpu, slices, policy).free.memoryBytes - uncoveredBytes);
}

export function availabilityOf(
  gpus: readonly Candidate[],
  slices: readonly Reservation[],
  policy: Policy,
): Availability[] {
  return gpus.map((gpu) => ({
    gpu,
    memoryBytes: availableBytes(gpu, slices, policy),
    computePercent: roomOn(gpu, slices, policy).free.computePercent,
    sliceCount: slices.filter((slice) => grantOn(slice, gpu)).length,
    highCount: slices.filter((slice) => grantOn(slice, gpu)?.priority === "high").length,
  }));
}

/**
 * The chosen grants in the host's order, or undefined if too few GPUs have room. Each GPU that has
 * room is tried with its nearest neighbours, and the group that is closest together wins. But
 * first of all, high slices are kept apart, since neither would yield to the other.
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
        .toSorted((a, b) => highPeers(a) - highPeers(b) || distance(first, a) - distance(first, b))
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
  const options = optionsOf(demand, gpus).map(({ available }) => available);
  const size = sameUnitFor(options.map(({ memoryBytes }) => memoryBytes));
  const rooms = options.map(
    ({ gpu, memoryBytes, computePercent }) =>
      `GPU ${gpu.index} has ${size(memoryBytes)} and ${formatPercent(computePercent)} free`,
  );
  const lack = demand.count === 1 ? "no GPU has room" : `fewer than ${demand.count} GPUs have room`;
  const problem = `${lack} (${rooms.join(", ") || "none can have slices now"})`;
  const remedy = "request less, or queue for room with gpuslice.wait or `run --wait`";
  return new SliceError("OVER_CAPACITY", problem, remedy);
}

function optionsOf({ options }: Demand, gpus: readonly Availability[]): Option[] {
  return options.flatMap((grant) => {
    const available = gpus.find(({ gpu }) => gpu.uuid === grant.uuid);
    return available
      ? { grant, available, leftBytes: available.memoryBytes - (grant.memoryBytes ?? 0) }
      : [];
  });
}

/** What is missing of the scarcer resource, as a fraction of the whole GPU. */
function shortfallOf({ grant, available, leftBytes }: Option): number {
  const missingPercent = (grant.computePercent ?? 0) - available.computePercent;
  return Math.max(0, -leftBytes / grant.usableBytes, missingPercent / 100);
}

/**
 * `pack` is best fit, which keeps large gaps for large requests; `spread` is worst fit. A slice with
 * no memory limit goes to the least busy GPU that is not full.
 */
function compareOptions(a: Option, b: Option, { placement }: Policy): number {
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
