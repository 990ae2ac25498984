// Makes room on GPUs with swapping slices for a slice that was just admitted or raised. It needs no agent.
import { SliceError } from "../../base/errors.js";
import { quote } from "../../base/text.js";
import { formatSeconds, sameUnitFor } from "../../base/units.js";
import { readDriver } from "../../gpu/inventory.js";
import type { DriverReport } from "../../gpu/report.js";
import { sleep } from "../../linux/files.js";
import type { Config } from "../../policy/config.js";
import type { Facts } from "../../policy/residency/facts.js";
import { trackOccupancy } from "../../policy/residency/occupancy.js";
import { INITIAL_STATE, type Plan, planResidency } from "../../policy/residency/plan.js";
import {
  allowanceOn,
  type Candidate,
  describeGpu,
  grantOn,
  grantsOf,
  swaps,
} from "../../policy/types.js";
import { listSlices } from "../../store/listing.js";
import { isAgentRunning } from "../../store/queue-files.js";
import type { Slice } from "../../store/records.js";
import { setSwapMarker } from "../../store/swap-marker.js";
import { sliceOf } from "../membership.js";
import { inTransactionIfFree, type Transaction } from "../transaction.js";
import { storeSwaps, withHostAllowances, withSwap } from "./allowances.js";
import { factsOf, readSwappers, type Swapper, unreservedBytesOn } from "./facts.js";
import { type Holdings, holdingsOf, overheadBytesOn } from "./holdings.js";
import { explainProblem } from "./reasons.js";

const POLL_MS = 25;

/**
 * Call it under the lock, once the transaction has `slice`. A swapping slice gets its allowances, and
 * for a reservation those of its neighbours are lowered. Returns the slice as it is then stored.
 */
export function makeRoom(
  config: Config,
  transaction: Transaction,
  slice: Slice,
  candidates: readonly Candidate[] = [],
): Slice {
  const { slices } = transaction;
  if (!swaps(slice) && !hasSwappingNeighbour(slice, slices)) return slice;
  setSwapMarker(config.stateDir, true);
  const swappers = readSwappers(config.stateDir, slices);
  // The driver cannot be asked under the lock. Until `waitForRoom` does, self-reported figures will do.
  const holdings = new Map(
    grantsOf(slice).map((gpu): [string, Holdings] => {
      const { uuid } = gpu;
      const tenants = slices.filter((each) => grantOn(each, gpu));
      const overheadBytes = overheadBytesOn(gpu, tenants.length, config);
      const outsideBytes = candidates.find((each) => each.uuid === uuid)?.unreservedBytes ?? 0;
      return [uuid, { heldBytes: new Map(), outsideBytes, overheadBytes, unattributedBytes: 0 }];
    }),
  );
  const facts = withoutDemand(factsOf(config, slices, swappers, holdings));
  const changed = swaps(slice)
    ? swappers.map((each) => (each.slice.key === slice.key ? withSpareRoom(each, facts) : each))
    : lowered(swappers, facts, planResidency(facts));
  storeSwaps(transaction, withHostAllowances(changed));
  return transaction.slices.find(({ key }) => key === slice.key) ?? slice;
}

/**
 * Call it after dropping the lock. It returns once the driver shows that the swapping slices have
 * left the room that `slice` has reserved. If it throws, the caller must undo the reservation.
 */
export function waitForRoom(config: Config, slice: Slice): void {
  if (swaps(slice)) return;
  const deadlineMs = performance.now() + config.swap.timeoutMs;
  let state = INITIAL_STATE;
  for (;;) {
    const slices = listSlices(config.stateDir);
    if (!hasSwappingNeighbour(slice, slices)) return;
    const seen = observe(config, slices, readDriver(config.nvmlLibrary));
    const refusal = refusalFrom(config, slice, slices, seen);
    if (!refusal) return;
    if (performance.now() >= deadlineMs) throw refusal;

    // An agent would pass over a slice that does not move, and ask another. Without one, do it here.
    const plan = planResidency(withoutDemand(seen.facts), state);
    state = plan.state;
    if (!isAgentRunning(config.stateDir)) {
      inTransactionIfFree(config, (transaction) => {
        const swappers = readSwappers(config.stateDir, transaction.slices);
        storeSwaps(transaction, withHostAllowances(lowered(swappers, seen.facts, plan)));
      });
    }
    sleep(POLL_MS);
  }
}

/** The error that `waitForRoom` would end with, or undefined once the room is there. It never waits. */
export function roomRefusal(
  config: Config,
  slice: Slice,
  slices: readonly Slice[],
  report: DriverReport,
): SliceError | undefined {
  if (swaps(slice) || !hasSwappingNeighbour(slice, slices)) return undefined;
  return refusalFrom(config, slice, slices, observe(config, slices, report));
}

function hasSwappingNeighbour(slice: Slice, slices: readonly Slice[]): boolean {
  const reserved = grantsOf(slice).filter(({ memoryBytes }) => memoryBytes !== null);
  return slices.some((other) => swaps(other) && reserved.some((gpu) => grantOn(other, gpu)));
}

/** Only the agent moves slices for each other's sake, or for being idle. */
function withoutDemand(facts: Facts): Facts {
  const slices = facts.slices.map((slice) => ({ ...slice, isWaiting: false }));
  return { ...facts, slices, idleAfterMs: undefined };
}

/**
 * Gives the slice room that the others could not use even at their limits, so no report has to be trusted.
 * The agent gives it the rest. A slice with memory in host RAM gets none, as it would move in.
 */
function withSpareRoom(swapper: Swapper, facts: Facts): Swapper {
  const { slice, usage } = swapper;
  if (slice.state === "suspended" || usage?.gpus.some((gpu) => gpu.swappedBytes > 0))
    return swapper;
  const others = facts.slices.filter(({ key }) => key !== slice.key).flatMap(({ parts }) => parts);
  const entries = slice.gpus.map((grant): [string, number] => {
    const spareBytes = others
      .filter(({ uuid }) => uuid === grant.uuid)
      .reduce(
        (left, part) => left - Math.max(part.limitBytes, part.allowanceBytes),
        facts.gpus.find(({ uuid }) => uuid === grant.uuid)?.poolBytes ?? 0,
      );
    const bytes = Math.min(grant.memoryBytes ?? 0, spareBytes);
    return [grant.uuid, Math.max(allowanceOn(slice, grant), bytes)];
  });
  return withSwap(swapper, { allowances: Object.fromEntries(entries) });
}

/** Takes from the plan only what it lowers, and only on the GPUs that are too full. */
function lowered(swappers: readonly Swapper[], facts: Facts, plan: Plan): Swapper[] {
  const parts = facts.slices.flatMap((slice) => slice.parts);
  const isTooFull = (uuid: string): boolean =>
    parts
      .filter((part) => part.uuid === uuid)
      .reduce(
        (left, part) => left - Math.max(part.allowanceBytes, part.residentBytes),
        facts.gpus.find((gpu) => gpu.uuid === uuid)?.poolBytes ?? Infinity,
      ) < 0;
  return swappers.map((swapper) => {
    const { slice } = swapper;
    const planned = plan.slices.find(({ key }) => key === slice.key)?.allowances;
    const entries = slice.gpus.map((grant): [string, number] => {
      const mostBytes = isTooFull(grant.uuid) ? planned?.[grant.uuid] : undefined;
      return [grant.uuid, Math.min(allowanceOn(slice, grant), mostBytes ?? Infinity)];
    });
    return withSwap(swapper, { allowances: Object.fromEntries(entries) });
  });
}

type Observation = Readonly<{ swappers: readonly Swapper[]; facts: Facts }>;

function observe(config: Config, slices: readonly Slice[], report: DriverReport): Observation {
  const holdings = holdingsOf(config, report, slices, (pid) => sliceOf(pid, slices)?.key);
  const swappers = readSwappers(config.stateDir, slices);
  return { swappers, facts: factsOf(config, slices, swappers, holdings) };
}

function refusalFrom(
  config: Config,
  slice: Slice,
  slices: readonly Slice[],
  { swappers, facts }: Observation,
): SliceError | undefined {
  const parts = facts.slices.flatMap((each, at) =>
    trackOccupancy(each, undefined, facts).parts.map((part) => ({ ...part, owner: swappers[at] })),
  );
  for (const gpu of grantsOf(slice).filter(({ memoryBytes }) => memoryBytes !== null)) {
    const here = parts.filter(({ uuid }) => uuid === gpu.uuid);
    const occupiedBytes = here.reduce((total, part) => total + part.occupiedBytes, 0);
    const excessOf = (part: (typeof here)[number]): number =>
      part.occupiedBytes - part.allowanceBytes;
    // Use outside any limit does not keep a reservation out, once the slices have done what they can.
    const roomBytes = here.some(
      (part) => part.occupiedBytes > part.pinnedBytes && excessOf(part) > 0,
    )
      ? (facts.gpus.find(({ uuid }) => uuid === gpu.uuid)?.poolBytes ?? 0)
      : unreservedBytesOn(gpu, slices, config);
    const [worst] = here.sort(
      (a, b) => excessOf(b) - excessOf(a) || b.occupiedBytes - a.occupiedBytes,
    );
    if (!worst?.owner || occupiedBytes <= Math.max(0, roomBytes)) continue;
    const { slice: other, usage } = worst.owner;
    const size = sameUnitFor([worst.occupiedBytes, worst.allowanceBytes]);
    const why = usage?.problem ? explainProblem(usage.problem) : undefined;
    return new SliceError(
      "OVER_CAPACITY",
      `the swapping slice ${quote(other.name)} did not make room on ${describeGpu(gpu)} within ` +
        `${formatSeconds(config.swap.timeoutMs / 1000)}: it holds ${size(worst.occupiedBytes)}, ` +
        `and may keep ${size(worst.allowanceBytes)}${why ? ` (${why.problem})` : ""}`,
      why?.remedy ?? "if it is paused or stopped, let it run; otherwise stop it, or request less",
    );
  }
  return undefined;
}
