// One step of the agent's residency policy, from the driver's report to the stored allowances.
import type { DriverReport } from "../../gpu/report.js";
import type { Config } from "../../policy/config.js";
import { hasEnoughAllowance, isWhollyResident } from "../../policy/residency/facts.js";
import { type Plan, planResidency, type ResidencyState } from "../../policy/residency/plan.js";
import { swaps } from "../../policy/types.js";
import type { Slice } from "../../store/records.js";
import { setSwapMarker } from "../../store/swap-marker.js";
import { inTransactionIfFree } from "../transaction.js";
import { isSameSwap, storeSwaps, withHostAllowances, withSwap } from "./allowances.js";
import { factsOf, readSwappers, type Swapper } from "./facts.js";
import { holdingsOf } from "./holdings.js";
import { outdatedGpus } from "./outdated.js";

export type Step = Readonly<{
  plan: Plan;
  /** As they should now be stored, in the order of the plan. */
  swappers: readonly Swapper[];
  hasChanges: boolean;
}>;

/**
 * `report` must have been asked for after `slices` were read. Only then does it show all that a slice
 * allocated under an allowance that has since been lowered.
 */
export function planStep(
  config: Config,
  slices: readonly Slice[],
  driver: Readonly<{ report: DriverReport; keyOf: (pid: number) => string | undefined }>,
  state: ResidencyState,
): Step {
  const before = readSwappers(config.stateDir, slices);
  const holdings = holdingsOf(config, driver.report, slices, driver.keyOf);
  const facts = factsOf(config, slices, before, holdings);
  const plan = planResidency(facts, state);
  const planned = before.map((swapper, at) => {
    const [own, next] = [facts.slices[at], plan.slices[at]];
    if (!own || !next) return swapper;
    const hasResumed = hasEnoughAllowance(own) && (isWhollyResident(own) || own.hasProblem);
    return withSwap(swapper, {
      allowances: next.allowances,
      reason: next.reason,
      isResuming: hasResumed ? undefined : swapper.slice.swap.isResuming,
      timeoutMs: config.swap.timeoutMs,
    });
  });
  const swappers = withHostAllowances(planned);
  const hasChanges = swappers.some(
    ({ slice }, at) => !isSameSwap(slice.swap, before[at]?.slice.swap),
  );
  return { plan, swappers, hasChanges };
}

/**
 * Stores the step, except on GPUs whose slices have changed since it was planned from `planned`.
 * Returns the slices as they are now, or undefined if the lock was taken.
 */
export function storeStep(
  config: Config,
  planned: readonly Slice[],
  { swappers }: Step,
): readonly Slice[] | undefined {
  let stored: readonly Slice[] | undefined;
  inTransactionIfFree(config, (transaction) => {
    const outdated = outdatedGpus(planned, transaction.slices);
    storeSwaps(
      transaction,
      outdated.size === 0
        ? swappers
        : withoutOutdated(config, transaction.slices, swappers, outdated),
    );
    stored = transaction.slices;
  });
  return stored;
}

/** A slice on an outdated GPU stays as it is. Host RAM is shared by all GPUs, so it is divided anew. */
function withoutOutdated(
  { stateDir }: Config,
  slices: readonly Slice[],
  planned: readonly Swapper[],
  outdated: ReadonlySet<string>,
): Swapper[] {
  const sound = planned.filter(({ slice }) => !slice.gpus.some(({ uuid }) => outdated.has(uuid)));
  return withHostAllowances(
    readSwappers(stateDir, slices).map(
      (current) => sound.find(({ slice }) => slice.key === current.slice.key) ?? current,
    ),
  );
}

export function clearMarkerUnlessSwapping(config: Config): void {
  inTransactionIfFree(config, ({ slices }) => {
    if (!slices.some(swaps)) setSwapMarker(config.stateDir, false);
  });
}
