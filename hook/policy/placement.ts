// Chooses a GPU for a request that has none yet.
import { SliceError } from "../base/errors.js";
import { fits, roomOn } from "./admission.js";
import { capacityBytes, planGrants } from "./grants.js";
import type { Gpu, Policy, Tenant } from "./types.js";
import type { Request } from "./request/request.js";
import { formatBytes, formatPercent } from "../base/units.js";

export type Candidate = Gpu &
  Readonly<{
    /** Memory in use that no limit covers: outside any slice, or in one with no memory limit. */
    unreservedBytes: number;
    utilizationPercent: number;
  }>;

type Offer = Readonly<{ gpu: Candidate; leftBytes: number; isSized: boolean; hasRoom: boolean }>;

/**
 * A request for memory goes where it leaves the least over, which keeps large gaps for large
 * requests. Any other goes to the GPU that is least busy.
 */
export function pickGpu(
  request: Request,
  gpus: readonly Candidate[],
  tenants: readonly Tenant[],
  policy: Policy,
): Candidate {
  let refusal: unknown;
  const offers = gpus.flatMap((gpu): Offer[] => {
    try {
      return planGrants(request, [gpu], policy).map((grant) => {
        const leftBytes = openBytes(gpu, tenants, policy) - (grant.memoryBytes ?? 0);
        const hasRoom = leftBytes >= 0 && fits(grant, tenants, policy);
        return { gpu, leftBytes, isSized: grant.memoryBytes !== null, hasRoom };
      });
    } catch (error) {
      refusal = error; // another card may be larger
      return [];
    }
  });
  const [best] = offers
    .filter(({ hasRoom }) => hasRoom)
    .sort(
      (a, b) =>
        (a.isSized ? a.leftBytes - b.leftBytes : 0) ||
        a.gpu.utilizationPercent - b.gpu.utilizationPercent ||
        b.leftBytes - a.leftBytes,
    );
  if (best) return best.gpu;
  if (offers.length === 0 && refusal instanceof Error) throw refusal;

  const rooms = gpus.map((gpu) => {
    const compute = formatPercent(roomOn(gpu, tenants, policy).free.computePercent);
    return `GPU ${gpu.index} has ${formatBytes(openBytes(gpu, tenants, policy))} and ${compute} free`;
  });
  const problem = `no GPU has room (${rooms.join(", ") || "none can have slices"})`;
  throw new SliceError("OVER_CAPACITY", problem, "request less, or wait for a slice to end");
}

/** What the host holds back for itself is the first to cover unreserved use. */
function openBytes(gpu: Candidate, tenants: readonly Tenant[], policy: Policy): number {
  const heldBackBytes = gpu.usableBytes - capacityBytes(gpu, policy);
  const uncoveredBytes = Math.max(0, gpu.unreservedBytes - heldBackBytes);
  return Math.max(0, roomOn(gpu, tenants, policy).free.memoryBytes - uncoveredBytes);
}
