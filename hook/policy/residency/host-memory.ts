// Decides how much host RAM each swapping slice may hold, so that no move takes a memory cgroup or
// the host over its limit.
import { GIB, MIB } from "../../base/units.js";

/** Free memory changes all the time. Allowances change in steps, so that they are seldom rewritten. */
const STEP_BYTES = 32 * MIB;
const MARGIN = { share: 0.05, leastBytes: 64 * MIB, mostBytes: 4 * GIB };

/** A memory cgroup with a limit, or the host. `freeBytes` includes page cache that can be dropped. */
export type MemoryBound = Readonly<{ id: string; limitBytes: number; freeBytes: number }>;

export type HostFacts = Readonly<{
  /** The sum of its limits, which is the most that it could ever move. */
  limitBytes: number;
  allowanceBytes: number;
  /** Its swapped memory, and the pages that it keeps for its next move. */
  heldBytes: number;
  swappedBytes: number;
  /** All that it could move, if it has to move some of it now. Otherwise 0. */
  leavingBytes: number;
  isMovingOut: boolean;
  bounds: readonly MemoryBound[];
}>;

/** One allowance for each slice. Slices under the same bound share what is free there. */
export function planHostAllowances(slices: readonly HostFacts[]): number[] {
  const swapped = (slice: HostFacts): number => Math.min(slice.swappedBytes, slice.heldBytes);
  const leaving = (slice: HostFacts): number =>
    slice.leavingBytes > 0 ? slice.swappedBytes + slice.leavingBytes : 0;
  const held = (slice: HostFacts): number => slice.heldBytes;
  const current = (slice: HostFacts): number => slice.allowanceBytes;
  const whole = (slice: HostFacts): number => slice.limitBytes;

  // A move that is needed comes before kept pages, but can use their room only once they are gone.
  const targets = divide(slices, swapped, [leaving, held, current, whole]);
  const target = (slice: HostFacts): number => targets.get(slice) ?? 0;
  const safe = divide(slices, held, [(slice) => Math.min(target(slice), leaving(slice)), target]);
  return slices.map((slice) => {
    const bytes = Math.min(target(slice), safe.get(slice) ?? 0);
    // Pages that a move has counted but not yet allocated would seem both held and free.
    const mostBytes = slice.isMovingOut ? Math.min(bytes, slice.allowanceBytes) : bytes;
    if (mostBytes >= slice.limitBytes || mostBytes === slice.allowanceBytes) return mostBytes;
    const neededBytes = Math.min(mostBytes, Math.max(swapped(slice), leaving(slice)));
    return Math.max(neededBytes, mostBytes - (mostBytes % STEP_BYTES));
  });
}

type Wish = (slice: HostFacts) => number;

/** Every slice gets `floor`. Then each wish is met in turn, as far as all of a slice's bounds allow. */
function divide(
  slices: readonly HostFacts[],
  floor: Wish,
  wishes: readonly Wish[],
): Map<HostFacts, number> {
  const left = new Map(slices.flatMap(({ bounds }) => bounds.map((b) => [b.id, spareBytes(b)])));
  const given = new Map(slices.map((slice) => [slice, slice.heldBytes]));
  const give = (slice: HostFacts, bytes: number): void => {
    given.set(slice, (given.get(slice) ?? 0) + bytes);
    for (const { id } of slice.bounds) left.set(id, (left.get(id) ?? 0) - bytes);
  };
  for (const slice of slices) give(slice, floor(slice) - slice.heldBytes);
  for (const wish of wishes) {
    for (const slice of slices) {
      const lackingBytes = Math.min(wish(slice), slice.limitBytes) - (given.get(slice) ?? 0);
      const roomBytes = Math.min(...slice.bounds.map(({ id }) => left.get(id) ?? 0));
      give(slice, Math.max(0, Math.min(lackingBytes, roomBytes)));
    }
  }
  return given;
}

/** Negative when memory is short. */
function spareBytes({ limitBytes, freeBytes }: MemoryBound): number {
  const { share, leastBytes, mostBytes } = MARGIN;
  return freeBytes - Math.min(mostBytes, Math.max(leastBytes, Math.floor(limitBytes * share)));
}
