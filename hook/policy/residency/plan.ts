// One step of the residency policy: from the facts and its own state, to each slice's allowances.
//
// Lowering takes effect at once. Raising takes only room that an earlier step has freed and that the
// driver shows free, so an incoming slice's allowance rises step by step as the outgoing one leaves.
// The state can be lost at any time, at the cost of the order of the queue and the present turns.
import { Budget, type Wish } from "./budget.js";
import { type Facts, type GpuFacts, neededBytes, shareGpu } from "./facts.js";
import { type Occupancy, trackOccupancy } from "./occupancy.js";
import { fitsBeside, planTargets, type Targets, type Tracked } from "./targets.js";
import { type Activity, newTurn, trackActivity } from "./turns.js";
import type { WaitReason } from "./wait-reason.js";

/** The driver's figures are not read atomically, so a brief rise must not move anybody out. */
const SETTLE_MS = 1000;
const RECENT_PROGRESS_MS = 500;

/** `bytes` is the unattributed memory that has lasted. `nextBytes` is the least since `sinceMs`. */
type Settled = Readonly<{ bytes: number; nextBytes: number; sinceMs: number }>;

export type ResidencyState = Readonly<{
  slices: ReadonlyMap<string, Readonly<{ occupancy: Occupancy; activity: Activity }>>;
  unattributed: ReadonlyMap<string, Settled>;
}>;

export const INITIAL_STATE: ResidencyState = { slices: new Map(), unattributed: new Map() };

export type SlicePlan = Readonly<{
  key: string;
  /** By UUID. */
  allowances: Readonly<Record<string, number>>;
  reason: WaitReason | undefined;
  /** Whether its wait has a good reason, so that it should not start to run from host RAM. */
  shouldKeepWaiting: boolean;
}>;

export type Plan = Readonly<{
  /** In the order of the facts. */
  slices: readonly SlicePlan[];
  state: ResidencyState;
  /** Whether a move is expected, so that the next step should come soon. */
  isMoving: boolean;
}>;

type Pools = ReadonlyMap<string, number>;

export function planResidency(facts: Facts, before: ResidencyState = INITIAL_STATE): Plan {
  const { nowMs } = facts;
  const entries = facts.slices.map((given) => {
    const earlier = before.slices.get(given.key);
    const occupancy = trackOccupancy(given, earlier?.occupancy, facts);
    const activity = trackActivity(given, earlier?.activity, facts.slices, nowMs);
    const isStuck = nowMs < occupancy.stuckUntilMs;
    const slice: Tracked = { ...given, ...activity, parts: occupancy.parts, isStuck };
    return { slice, occupancy, activity };
  });
  const slices = entries.map(({ slice }) => slice);
  const unattributed = new Map(
    facts.gpus.map((gpu) => [gpu.uuid, settle(gpu, before.unattributed.get(gpu.uuid), nowMs)]),
  );
  const pools: Pools = new Map(
    facts.gpus.map((gpu) => [gpu.uuid, gpu.poolBytes - (unattributed.get(gpu.uuid)?.bytes ?? 0)]),
  );

  const targets = planTargets(slices, pools, facts);
  const reasons = new Map(
    targets.refused.map((slice) => [slice, explain(slice, slices, targets, pools)]),
  );
  const wishes = pressStuckSlices(slices, targets, reasons, pools, facts);
  const allowances = approach(slices, targets, wishes, facts);

  const isProgressing = (slice: Tracked): boolean =>
    entries.some(
      (other) =>
        nowMs - other.occupancy.progressMs < RECENT_PROGRESS_MS && shareGpu(slice, other.slice),
    );
  const plans = slices.map((slice): SlicePlan => {
    const refusal = reasons.get(slice);
    const isGood = refusal ? ["turn", "priority"].includes(refusal.cause) : isProgressing(slice);
    const lacksRoom = slice.parts.some((part) => allowances(part) < neededBytes(part));
    const isAsking = slice.isWaiting && !slice.isSuspended && lacksRoom;
    const reason: WaitReason | undefined = isAsking ? (refusal ?? { cause: "moving" }) : undefined;
    return {
      key: slice.key,
      allowances: Object.fromEntries(slice.parts.map((part) => [part.uuid, allowances(part)])),
      reason,
      shouldKeepWaiting: slice.isWaiting && isGood,
    };
  });
  const tracked = entries.map(({ slice, occupancy, activity }) => {
    const next = { occupancy, activity: updateTurn(slice, activity, targets, facts) };
    return [slice.key, next] as const;
  });
  const isMoving = entries.some(
    ({ slice, occupancy }) =>
      !slice.isStuck &&
      (occupancy.excess !== undefined ||
        slice.parts.some((part) => allowances(part) !== part.allowanceBytes)),
  );
  return { slices: plans, state: { slices: new Map(tracked), unattributed }, isMoving };
}

function settle(gpu: GpuFacts, before: Settled | undefined, nowMs: number): Settled {
  const latest = gpu.unattributedBytes;
  if (!before || latest <= before.bytes)
    return { bytes: before ? latest : 0, nextBytes: Infinity, sinceMs: nowMs };
  const nextBytes = Math.min(before.nextBytes, latest);
  const sinceMs = before.nextBytes === Infinity ? nowMs : before.sinceMs;
  if (nowMs - sinceMs < SETTLE_MS) return { bytes: before.bytes, nextBytes, sinceMs };
  return { bytes: nextBytes, nextBytes: Infinity, sinceMs: nowMs };
}

function updateTurn(slice: Tracked, activity: Activity, targets: Targets, facts: Facts): Activity {
  if (!targets.granted.includes(slice) || slice.isStuck) return { ...activity, turn: undefined };
  if (slice.turn || slice.queuedMs === undefined || targets.deferred.has(slice)) return activity;
  return { ...activity, turn: newTurn(slice, facts.slices, facts.nowMs), servedMs: facts.nowMs };
}

function explain(
  slice: Tracked,
  slices: readonly Tracked[],
  { granted }: Targets,
  poolBytes: Pools,
): WaitReason {
  const higher = granted.filter((other) => other.rank > slice.rank && shareGpu(slice, other));
  if (fitsBeside(slice, higher, { slices, poolBytes })) return { cause: "turn" };
  if (fitsBeside(slice, [], { slices, poolBytes }))
    return { cause: "priority", name: higher[0]?.name };
  const stuck = slices.find((other) => other !== slice && other.isStuck && shareGpu(slice, other));
  const wouldFit = fitsBeside(slice, [], { slices: withNoneStuck(slices), poolBytes });
  return stuck && wouldFit ? { cause: "stuck", name: stuck.name } : { cause: "full" };
}

function withNoneStuck(slices: readonly Tracked[]): Tracked[] {
  return slices.map((slice) => ({ ...slice, isStuck: false }));
}

/**
 * The targets leave a stuck slice what it has. Where its room is still needed, it gets the allowance
 * that it would have if it could move, so that it does once it can, as after `docker unpause`.
 */
function pressStuckSlices(
  slices: readonly Tracked[],
  { budget }: Targets,
  reasons: ReadonlyMap<Tracked, WaitReason>,
  pools: Pools,
  facts: Facts,
): Wish {
  const blocked = [...reasons].filter(([, { cause }]) => cause === "stuck").map(([slice]) => slice);
  const pressed = slices.filter(
    (slice) =>
      slice.isStuck &&
      (slice.isSuspended ||
        slice.parts.some(({ uuid }) => budget.free(uuid) < 0) ||
        // Pausing one that has work, and has shown that it cannot move, would help nobody.
        (!(slice.hasProblem && slice.busyMs > facts.nowMs - SETTLE_MS) &&
          blocked.some((other) => other !== slice && shareGpu(slice, other)))),
  );
  if (pressed.length === 0) return (part) => budget.given(part);
  const ideal = planTargets(withNoneStuck(slices), pools, facts).budget;
  const parts = new Set(pressed.flatMap((slice) => slice.parts));
  return (part) => Math.min(budget.given(part), parts.has(part) ? ideal.given(part) : Infinity);
}

/** The allowances that are safe now, on the way to the targets. */
function approach(
  slices: readonly Tracked[],
  { granted }: Targets,
  target: Wish,
  facts: Facts,
): Wish {
  const all = slices.flatMap(({ parts }) => parts);
  const free = new Budget(
    new Map(facts.gpus.map((gpu) => [gpu.uuid, gpu.poolBytes - gpu.unattributedBytes])),
  );
  free.force(all, (part) => part.occupiedBytes);
  for (const { parts } of granted)
    free.fill(parts, (part) => Math.min(target(part), neededBytes(part)));
  free.fill(all, target);

  // On a GPU that is too full, an allowance may not even rise to what the slice occupies.
  const allowed = new Budget(new Map(facts.gpus.map((gpu) => [gpu.uuid, gpu.poolBytes])));
  allowed.force(all, (part) =>
    Math.max(part.pinnedBytes, Math.min(target(part), part.allowanceBytes)),
  );
  allowed.fill(all, (part) => Math.min(target(part), free.given(part)));
  return (part) => allowed.given(part);
}
