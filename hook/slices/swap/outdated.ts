// Finds the GPUs for which a plan is out of date, because slices have changed since it was made.
// The rest of the plan still holds. Dropping all of it would starve swap on a host with many starts.
import { grantsOf, swaps } from "../../policy/types.js";
import type { Slice } from "../../store/records.js";

/** Returns their UUIDs. */
export function outdatedGpus(planned: readonly Slice[], current: readonly Slice[]): Set<string> {
  const all = [...planned, ...current];
  const outdated = new Set(
    [...new Set(all.flatMap(uuidsOf))].filter(
      (uuid) => claimsOn(uuid, planned) !== claimsOn(uuid, current),
    ),
  );
  // A swapping slice gets room on all its GPUs or on none. The loop also visits those that it adds.
  const linked = all.filter(swaps).map(uuidsOf);
  for (const uuid of outdated) {
    for (const other of linked.filter((uuids) => uuids.includes(uuid)).flat()) outdated.add(other);
  }
  return outdated;
}

function uuidsOf(slice: Slice): string[] {
  return grantsOf(slice).map(({ uuid }) => uuid);
}

/** All that the records say about the memory of this GPU. */
function claimsOn(uuid: string, slices: readonly Slice[]): string {
  return JSON.stringify(
    slices.flatMap((slice) => {
      const { key, state, swap } = slice;
      return grantsOf(slice)
        .filter((grant) => grant.uuid === uuid)
        .map(({ memoryBytes }) => [
          key,
          state,
          memoryBytes,
          swap?.allowances[uuid],
          swap?.isResuming,
        ]);
    }),
  );
}
