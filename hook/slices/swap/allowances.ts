// Completes new GPU allowances with the host RAM that they call for, and stores them.
import { isDeepStrictEqual } from "node:util";
import { sum } from "../../base/numbers.js";
import { CgroupMemory, readHostMemory } from "../../linux/free-memory.js";
import { cgroupOf } from "../../linux/processes.js";
import { type HostFacts, planHostAllowances } from "../../policy/residency/host-memory.js";
import { allowanceOn, type Swap } from "../../policy/types.js";
import type { Transaction } from "../transaction.js";
import type { Swapper } from "./facts.js";

/** `swappers` are all of the host's, with their new allowances in their records. */
export function withHostAllowances(swappers: readonly Swapper[]): Swapper[] {
  const [host, cgroups] = [readHostMemory(), new CgroupMemory()];
  const facts = swappers.map(({ slice, usage }): HostFacts => {
    const cgroup = slice.cgroup ?? slice.holders.map(({ pid }) => cgroupOf(pid)).find(Boolean);
    const gpus = usage?.gpus ?? [];
    const isLeaving = slice.gpus.some(
      (grant, at) => (gpus[at]?.residentBytes ?? 0) > allowanceOn(slice, grant),
    );
    const usedBytes = sum(gpus.map((gpu) => gpu.residentBytes + gpu.swappedBytes));
    return {
      limitBytes: Math.max(usedBytes, sum(slice.gpus.map(({ memoryBytes }) => memoryBytes ?? 0))),
      allowanceBytes: slice.swap.hostAllowanceBytes,
      heldBytes: usage?.hostBytes ?? 0,
      swappedBytes: sum(gpus.map(({ swappedBytes }) => swappedBytes)),
      leavingBytes: isLeaving ? sum(gpus.map((gpu) => gpu.residentBytes - gpu.unmovableBytes)) : 0,
      isMovingOut: usage?.any.movingOut === true && usage.problem === undefined,
      bounds: [host, ...(cgroup === undefined ? [] : cgroups.limitsOver(cgroup))],
    };
  });
  const allowances = planHostAllowances(facts);
  return swappers.map((each, at) => withSwap(each, { hostAllowanceBytes: allowances[at] ?? 0 }));
}

export function withSwap({ slice, usage }: Swapper, change: Partial<Swap>): Swapper {
  return { slice: { ...slice, swap: { ...slice.swap, ...change } }, usage };
}

/** Compares them as they would be stored, where a key that is undefined is left out. */
export function isSameSwap(one: Swap | undefined, other: Swap | undefined): boolean {
  const stored = (swap: Swap | undefined): unknown => JSON.parse(JSON.stringify(swap ?? null));
  return isDeepStrictEqual(stored(one), stored(other));
}

/** Rewrites the records whose `swap` differs. The transaction ends by writing the limits files. */
export function storeSwaps(transaction: Transaction, swappers: readonly Swapper[]): void {
  for (const { key, swap } of swappers.map(({ slice }) => slice)) {
    const stored = transaction.slices.find((each) => each.key === key);
    if (stored && !isSameSwap(stored.swap, swap)) transaction.replace({ ...stored, swap });
  }
}
