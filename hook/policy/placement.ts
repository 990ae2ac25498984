// Chooses a GPU for a request that has none yet.
import { SliceError } from "../base/errors.js";
import { fits, roomOn } from "./admission.js";
import { capacityBytes, planGrants } from "./grants.js";
import type { Gpu, Policy, Reservation } from "./types.js";
import type { Request } from "./request/request.js";
import { formatPercent, sameUnitFor } from "../base/units.js";

export type Candidate = Gpu &
  Readonly<{
    /** Memory in use that no limit covers: outside any slice, or in one with no memory limit. */
    unreservedBytes: number;
    utilizationPercent: number;
    /** To each other GPU, by UUID. Smaller is closer. */
    distances?: Readonly<Record<string, number>>;
  }>;

type Option = Readonly<{ gpu: Candidate; leftBytes: number; hasLimit: boolean; hasRoom: boolean }>;

/**
 * A request for memory goes where it leaves the least free (best fit), which keeps large gaps for
 * large requests. Any other request goes to the GPU that is least busy.
 */
export function pickGpu(
  request: Request,
  gpus: readonly Candidate[],
  slices: readonly Reservation[],
  policy: Policy,
): Candidate {
  let refusal: unknown;
  const options = gpus.flatMap((gpu): Option[] => {
    try {
      return planGrants(request, [gpu], policy).map((grant) => {
        const leftBytes = availableBytes(gpu, slices, policy) - (grant.memoryBytes ?? 0);
        const hasRoom = leftBytes >= 0 && fits(grant, slices, policy);
        return { gpu, leftBytes, hasLimit: grant.memoryBytes !== null, hasRoom };
      });
    } catch (error) {
      refusal = error; // another card may be larger
      return [];
    }
  });
  const [best] = options
    .filter(({ hasRoom }) => hasRoom)
    .sort(
      (a, b) =>
        (a.hasLimit ? a.leftBytes - b.leftBytes : 0) ||
        a.gpu.utilizationPercent - b.gpu.utilizationPercent ||
        b.leftBytes - a.leftBytes,
    );
  if (best) return best.gpu;
  if (options.length === 0 && refusal instanceof Error) throw refusal;

  const size = sameUnitFor(gpus.map((gpu) => availableBytes(gpu, slices, policy)));
  const rooms = gpus.map((gpu) => {
    const compute = formatPercent(roomOn(gpu, slices, policy).free.computePercent);
    return `GPU ${gpu.index} has ${size(availableBytes(gpu, slices, policy))} and ${compute} free`;
  });
  const problem = `no GPU has room (${rooms.join(", ") || "none can have slices"})`;
  throw new SliceError("OVER_CAPACITY", problem, "request less, or wait for a slice to end");
}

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
