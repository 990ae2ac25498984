// Decides who should be on the GPUs: the allowances that the slices would have once all moves are
// done. Memory is handed out in order of claim, so those who come last are the ones who move out.
import { MIB } from "../../base/units.js";
import { Budget, type Wish } from "./budget.js";
import {
  type Facts,
  hasEnoughAllowance,
  isWhollyResident,
  neededBytes,
  shareGpu,
  type SliceFacts,
} from "./facts.js";
import type { TrackedPart } from "./occupancy.js";
import { type Activity, isBusy } from "./turns.js";

/** A new CUDA context takes about 520 MiB in many small allocations, which should not each wait. */
const GROWTH_BYTES = 640 * MIB;

export type Tracked = Omit<SliceFacts, "parts"> &
  Activity &
  Readonly<{ parts: readonly TrackedPart[]; isStuck: boolean }>;

export type Targets = Readonly<{
  budget: Budget;
  /** Those that get all that they need, on all their GPUs, in order of claim. */
  granted: readonly Tracked[];
  /** Those that want to run and cannot. */
  refused: readonly Tracked[];
  /** Those that are behind another in the queue. They may use spare room, but start no turn. */
  deferred: ReadonlySet<Tracked>;
}>;

const resident: Wish = (part) => Math.min(part.residentBytes, part.occupiedBytes);
/**
 * What a slice that is not to run may keep. During a move its figures are already old when it hears
 * the answer, so an allowance that followed them up would make it move in and out for ever.
 */
const kept: Wish = (part) =>
  Math.min(resident(part), part.isChanging ? part.allowanceBytes : Infinity);
const pinned: Wish = (part) => part.pinnedBytes;
const current: Wish = (part) => Math.min(part.allowanceBytes, part.limitBytes);
const whole: Wish = (part) => part.limitBytes;
const grown: Wish = (part) => {
  const growthBytes = part.wantedBytes > 0 ? Math.min(GROWTH_BYTES, part.limitBytes / 4) : 0;
  return Math.min(part.limitBytes, neededBytes(part) + Math.floor(growthBytes));
};

/** What a slice keeps whatever others need. */
function floorOf({ isStuck }: Tracked): Wish {
  if (!isStuck) return pinned;
  // Allowance that it does not use can still be taken back.
  return (part) =>
    part.occupiedBytes > part.allowanceBytes
      ? part.occupiedBytes
      : Math.max(pinned(part), resident(part));
}

export function planTargets(
  slices: readonly Tracked[],
  poolBytes: ReadonlyMap<string, number>,
  { nowMs, idleAfterMs = Infinity }: Facts,
): Targets {
  const budget = new Budget(poolBytes);
  for (const slice of slices) budget.force(slice.parts, floorOf(slice));

  const { granted, refused, deferred } = grant(
    slices.filter((slice) => wantsToRun(slice, nowMs)),
    { budget, slices, poolBytes },
  );
  const isExpired = (slice: Tracked): boolean =>
    nowMs - slice.busyMs >= idleAfterMs && slice.parts.some(hasMovableMemory);
  const idle = slices
    .filter((slice) => !slice.isSuspended && !wantsToRun(slice, nowMs) && !isExpired(slice))
    // A slice whose last move failed is the last to be asked for another.
    .sort((a, b) => Number(b.hasProblem) - Number(a.hasProblem) || b.busyMs - a.busyMs);
  const fill = (some: readonly Tracked[], wish: Wish): void => {
    for (const { parts } of some) budget.fill(parts, wish);
  };
  // These will run from host RAM, which is the less slow the more of their memory is on the GPU.
  // They never stop asking, so only an allocation that waits makes an idle slice move for them.
  const tooLarge = refused.filter(
    (slice) => !slice.isStuck && !fitsBeside(slice, [], { slices, poolBytes }),
  );
  fill(granted, grown);
  fill(refused, kept);
  fill(tooLarge.filter(isAllocating), neededBytes);
  fill(idle, kept);
  fill(tooLarge, neededBytes);

  // What is left moves nobody. Slices keep the allowance that they have, so that the plan is stable.
  // One with memory in host RAM gets none of it, since it would move in without being asked.
  const staying = idle.filter(
    (slice) =>
      isWhollyResident(slice) && slice.parts.every((part) => budget.given(part) >= resident(part)),
  );
  fill(granted, current);
  fill(granted.filter(isAllocating), whole);
  fill(staying, current);
  fill([...granted, ...staying], whole);
  return { budget, granted, refused, deferred };
}

function isAllocating({ parts }: Tracked): boolean {
  return parts.some((part) => part.wantedBytes > 0);
}

function hasMovableMemory({ residentBytes, unmovableBytes, swappedBytes }: TrackedPart): boolean {
  return residentBytes > unmovableBytes || swappedBytes > 0;
}

function wantsToRun(slice: Tracked, nowMs: number): boolean {
  if (slice.isSuspended || !isBusy(slice, nowMs)) return false;
  return slice.isWaiting || slice.turn !== undefined || hasEnoughAllowance(slice);
}

type Context = Readonly<{
  budget: Budget;
  slices: readonly Tracked[];
  poolBytes: ReadonlyMap<string, number>;
}>;

/**
 * Class by class: those in their turn, then the queue, then those that run with no turn. Once a slice
 * in the queue has to wait for a turn to end, those behind it come last, so that it is not starved.
 */
function grant(claimants: readonly Tracked[], context: Context): Omit<Targets, "budget"> {
  const { budget } = context;
  const granted: Tracked[] = [];
  const refused: Tracked[] = [];
  const deferred = new Set<Tracked>();
  const tryToGrant = (slice: Tracked): boolean => {
    const doesFit = budget.fits(slice.parts, neededBytes);
    if (doesFit) budget.force(slice.parts, neededBytes);
    (doesFit ? granted : refused).push(slice);
    return doesFit;
  };

  for (const rank of new Set(claimants.map((slice) => slice.rank).sort((a, b) => b - a))) {
    const peers = claimants.filter((slice) => slice.rank === rank);
    const higher = [...granted];
    const inTurn = peers.filter(({ turn }) => turn).sort(byTurn);
    const queue = peers
      .filter(({ turn, queuedMs }) => !turn && queuedMs !== undefined)
      .sort((a, b) => (a.queuedMs ?? 0) - (b.queuedMs ?? 0) || a.servedMs - b.servedMs);
    const running = peers
      .filter(({ turn, queuedMs }) => !turn && queuedMs === undefined)
      .sort((a, b) => b.servedMs - a.servedMs);

    inTurn.forEach(tryToGrant);
    const heads: Tracked[] = [];
    for (const slice of queue) {
      if (heads.some((head) => shareGpu(head, slice))) deferred.add(slice);
      else if (!tryToGrant(slice) && fitsBeside(slice, higher, context)) heads.push(slice);
    }
    const behind = [...deferred].filter((slice) => slice.rank === rank);
    const lacking = behind.filter((slice) => !hasEnoughAllowance(slice));
    [...running, ...behind.filter(hasEnoughAllowance), ...lacking].forEach(tryToGrant);
  }
  return { granted, refused, deferred };
}

/** A slice that allocates during its turn cannot push out another that is in its own. */
function byTurn(a: Tracked, b: Tracked): number {
  const hasOutgrown = (slice: Tracked): number =>
    Number(slice.turn?.allowedMs !== undefined && !hasEnoughAllowance(slice));
  return hasOutgrown(a) - hasOutgrown(b) || (a.turn?.grantedMs ?? 0) - (b.turn?.grantedMs ?? 0);
}

/** Whether the slice would fit if only `runners` ran, and all others moved out as far as they can. */
export function fitsBeside(
  slice: Tracked,
  runners: readonly Tracked[],
  { slices, poolBytes }: Omit<Context, "budget">,
): boolean {
  const budget = new Budget(poolBytes);
  for (const each of slices) budget.force(each.parts, floorOf(each));
  for (const { parts } of runners) budget.force(parts, neededBytes);
  return budget.fits(slice.parts, neededBytes);
}
