// What the swapping slices on a GPU, or on the host, add up to.
import { type Candidate, grantOn, grantsOf, type Reservation, swaps } from "./types.js";

export type SwapLoad = Readonly<{
  /** The sum of their limits. While that fits on the GPU, none of them has to move. */
  limitBytes: number;
  /** What they keep on the GPU even when they are swapped out. */
  unmovableBytes: number;
  /** The least room in which each of them can run: its limit, and the others' unmovable bytes. */
  neededBytes: number;
  /** The slice that needs that much. */
  largest: Reservation | undefined;
}>;

export function swapLoadOn(gpu: Candidate, slices: readonly Reservation[]): SwapLoad {
  const own = slices
    .filter((slice) => swaps(slice) && grantOn(slice, gpu))
    .map((slice) => {
      const limit = grantOn(slice, gpu)?.memoryBytes ?? 0;
      const unmovable = Math.min(limit, gpu.unmovableBytes?.[slice.key ?? ""] ?? 0);
      return { slice, limit, unmovable, movable: limit - unmovable };
    })
    .sort((a, b) => b.movable - a.movable);
  const unmovableBytes = own.reduce((sum, { unmovable }) => sum + unmovable, 0);
  return {
    limitBytes: own.reduce((sum, { limit }) => sum + limit, 0),
    unmovableBytes,
    neededBytes: unmovableBytes + (own[0]?.movable ?? 0),
    largest: own[0]?.slice,
  };
}

/** Whether any of these GPUs has a swapping slice. */
export function hasSwapOn(
  gpus: readonly Readonly<{ uuid: string }>[],
  slices: readonly Reservation[],
): boolean {
  return slices.some(
    (slice) =>
      swaps(slice) && grantsOf(slice).some((own) => gpus.some(({ uuid }) => uuid === own.uuid)),
  );
}

/** The sum of the memory limits over all these GPUs, which is the most that can be in host RAM. */
export function totalLimitBytes(grants: Reservation["gpus"]): number {
  return grants.reduce((sum, { memoryBytes }) => sum + (memoryBytes ?? 0), 0);
}
