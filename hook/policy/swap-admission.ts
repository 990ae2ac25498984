// Decides whether a swapping slice fits beside the others, and whether a reservation leaves the
// swapping slices room to run. Both count the memory that is in use outside any limit.
import { SliceError } from "../base/errors.js";
import { escapeControls, quote } from "../base/text.js";
import { sameUnitFor } from "../base/units.js";
import { listHolders, roomOn } from "./admission.js";
import { swapCapacityBytes } from "./grants.js";
import { availableBytes } from "./placement.js";
import { swapLoadOn, totalLimitBytes } from "./swap-load.js";
import {
  type Candidate,
  describeGpu,
  type Grant,
  grantOn,
  isActive,
  type Policy,
  type Reservation,
  swaps,
} from "./types.js";

export type SwapAdmission = Readonly<{
  wanted: readonly Grant[];
  /** What a running slice has now. Asking for no more than that always succeeds. */
  held?: readonly Grant[];
  isSwapping: boolean;
  others: readonly Reservation[];
  /** A GPU that is missing here counts as having nothing on it but its slices' limits. */
  candidates: readonly Candidate[];
  policy: Policy;
}>;

export function checkSwapRoom(admission: SwapAdmission): void {
  const { wanted, held, isSwapping, others, candidates, policy } = admission;
  for (const [position, grant] of wanted.entries()) {
    const bytes = grant.memoryBytes ?? 0;
    if (bytes <= (held?.[position]?.memoryBytes ?? 0)) continue;
    const gpu = candidates.find(({ uuid }) => uuid === grant.uuid) ?? {
      ...grant,
      unreservedBytes: 0,
      utilizationPercent: 0,
    };
    (isSwapping ? checkFitsWhole : checkLeavesRoom)(bytes, gpu, others, policy);
  }
}

/** A swapping slice runs only when all of its memory is on the GPU. */
function checkFitsWhole(
  bytes: number,
  gpu: Candidate,
  others: readonly Reservation[],
  policy: Policy,
): void {
  const { unmovableBytes } = swapLoadOn(gpu, others);
  const available = availableBytes(gpu, others, policy);
  const mostBytes = Math.max(0, available - unmovableBytes);
  if (bytes <= mostBytes) return;

  const outsideBytes = roomOn(gpu, others, policy).free.memoryBytes - available;
  const size = sameUnitFor([bytes, mostBytes, outsideBytes, unmovableBytes]);
  const reservations = others
    .filter((slice) => !swaps(slice))
    .map((slice) => ({ name: slice.name, amount: grantOn(slice, gpu)?.memoryBytes ?? 0 }))
    .filter(({ amount }) => amount > 0)
    .sort((a, b) => b.amount - a.amount);
  const holders = listHolders([
    ...(outsideBytes > 0 ? [`${size(outsideBytes)} is in use outside any limit`] : []),
    ...(unmovableBytes > 0 ? [`other swapping slices cannot move ${size(unmovableBytes)}`] : []),
    ...reservations.map(({ name, amount }) => `${escapeControls(name)} holds ${size(amount)}`),
  ]);
  throw new SliceError(
    "OVER_CAPACITY",
    `a swapping slice of ${size(bytes)} does not fit on ${describeGpu(gpu)}, where at most ${size(mostBytes)} can be made free${holders}`,
    "request less, stop what holds that memory, or use another GPU",
  );
}

function checkLeavesRoom(
  bytes: number,
  gpu: Candidate,
  others: readonly Reservation[],
  policy: Policy,
): void {
  const { neededBytes, largest } = swapLoadOn(gpu, others);
  if (!largest) return;
  const mostBytes = Math.max(0, availableBytes(gpu, others, policy) - neededBytes);
  if (bytes <= mostBytes) return;
  const size = sameUnitFor([bytes, mostBytes, neededBytes]);
  throw new SliceError(
    "OVER_CAPACITY",
    `cannot reserve ${size(bytes)} of memory on ${describeGpu(gpu)}: the swapping slice ${quote(largest.name)} needs ${size(neededBytes)} there to run, which leaves ${size(mostBytes)}`,
    "request less, start it with gpuslice.swap=true, or stop that slice",
  );
}

/** The refusal, if `wanted` would take the limits of all swapping slices past `swap.hostMemory`. */
export function hostMemoryRefusal(
  wanted: readonly Grant[],
  others: readonly Reservation[],
  { policy, hostRamBytes }: Readonly<{ policy: Policy; hostRamBytes: () => number }>,
): SliceError | undefined {
  const holders = others
    .filter((slice) => swaps(slice) && isActive(slice))
    .map(({ name, gpus }) => ({ name, amount: totalLimitBytes(gpus) }))
    .sort((a, b) => b.amount - a.amount);
  const usedBytes = holders.reduce((sum, { amount }) => sum + amount, 0);
  const [bytes, capacity] = [totalLimitBytes(wanted), swapCapacityBytes(policy, hostRamBytes())];
  if (usedBytes + bytes <= capacity) return undefined;
  const size = sameUnitFor([bytes, usedBytes, capacity]);
  const listed = listHolders(
    holders.map(({ name, amount }) => `${escapeControls(name)} has ${size(amount)}`),
  );
  return new SliceError(
    "OVER_CAPACITY",
    `${size(bytes)} is more than is left of the host RAM for swap: ${size(usedBytes)} of ${size(capacity)} is taken${listed}`,
    `request less, ${holders.length > 0 ? "stop one of those slices, " : ""}or ask the administrator to raise swap.hostMemory`,
  );
}
