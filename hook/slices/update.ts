// Changes a running slice: its limits, or what its record says of its owner.
import { SliceError } from "../base/errors.js";
import { quote } from "../base/text.js";
import { sameUnitFor } from "../base/units.js";
import { hostRamBytes } from "../linux/free-memory.js";
import type { Config } from "../policy/config.js";
import { checkChange } from "../policy/decide.js";
import { changeGrants, type Liftable } from "../policy/grants.js";
import { addEarlierLimit, countedBytes, type EarlierLimit } from "../policy/history/entry.js";
import { asKept, type Keepable } from "../policy/kept.js";
import type { Request } from "../policy/request/request.js";
import { grantPriority, type Requester } from "../policy/priority.js";
import type { PrioritySetting } from "../policy/request/slice-settings.js";
import { hasSwapOn } from "../policy/swap-load.js";
import { allowanceOn, type Grant, isActive, swaps } from "../policy/types.js";
import { listSlices } from "../store/listing.js";
import { type Raising, withoutRaise } from "../store/raising.js";
import { canYield, type Owner, type Slice } from "../store/records.js";
import { readSwapUsage } from "../store/swap-usage.js";
import { changeThroughAgent } from "./ask-agent.js";
import { readCandidates } from "./candidates.js";
import { type Memberships, readMemberships, storeGroups } from "./groups.js";
import { type GpuFacts, isQueued } from "./queue.js";
import { awaitsRoom } from "./queue-room.js";
import { makeRoom, waitForRoom } from "./swap/make-room.js";
import { readSwapFacts } from "./swap/support.js";
import { inTransaction, type Transaction } from "./transaction.js";

/** How long past `swap.timeout` an update may take to finish its raise. */
const RAISE_GRACE_MS = 10_000;

type Change = Pick<GpuFacts, "candidates"> &
  Readonly<{
    target: Slice & Pick<Requester, "isUnprivileged">;
    request: Request;
    lifted: readonly Liftable[];
    kept: readonly Keepable[];
    memberships: Memberships;
  }>;

/**
 * Changes the settings that the request mentions, and takes the limit off those in `lifted`.
 * Running processes follow at once. The settings in `kept` get `update --keep` as their source.
 */
export function updateSlice(
  config: Config,
  target: Slice & Pick<Requester, "isUnprivileged">,
  request: Request,
  lifted: readonly Liftable[] = [],
  known?: Partial<GpuFacts>,
  kept: readonly Keepable[] = [],
): Slice {
  const changed = changeThroughAgent(config, { update: { key: target.key, request, lifted } });
  if (changed) return changed;
  const { candidates } = known ?? readFigures(config, target.key);
  const change = {
    target,
    request,
    lifted,
    kept,
    candidates,
    memberships: readMemberships(config),
  };
  const slice = inTransaction(config, (transaction) => apply(config, transaction, change));
  if (!slice.raising) return slice;
  try {
    waitForRoom(config, slice);
    return inTransaction(config, (transaction) =>
      apply(config, transaction, change, slice.raising),
    );
  } catch (error) {
    inTransaction(config, (transaction) => {
      const own = transaction.slices.find(({ key }) => key === slice.key);
      if (own && own.raising?.untilMs === slice.raising?.untilMs)
        transaction.replace(withoutRaise(own));
    });
    throw error;
  }
}

/**
 * If swapping slices have to make room first, it only reserves the memory, and returns the slice with
 * `raising`. Called again with that, it makes the whole change.
 */
function apply(config: Config, transaction: Transaction, change: Change, raised?: Raising): Slice {
  const { target, request, lifted, kept, candidates } = change;
  storeGroups(transaction, change.memberships);
  const stored = findUpdatable(transaction, target, raised);
  const slice = withoutRaise(stored);
  const priority = changePriority(
    { ...slice, isUnprivileged: target.isUnprivileged },
    request,
    config,
  );
  const wanted = changeGrants(slice.gpus, request, lifted, config).map((grant) => ({
    ...grant,
    ...priority,
  }));
  if (wanted.some((grant, at) => isRaised(grant, slice.gpus[at]))) transaction.checkAllRecorded();
  const host = { policy: config, slices: transaction.slices, candidates, hostRamBytes };
  checkChange(stored, wanted, host, swaps(slice) ? readSwapFacts(config, slice) : {});
  if (swaps(slice)) checkHoldsNoMore(config, slice, wanted);

  const larger = wanted.filter(
    ({ memoryBytes }, at) => (memoryBytes ?? 0) > (stored.gpus[at]?.memoryBytes ?? 0),
  );
  if (!raised && !swaps(slice) && hasSwapOn(larger, transaction.slices)) {
    const raising = transaction.replace(withRaise(slice, larger, config));
    return makeRoom(config, transaction, raising, candidates);
  }

  const gpus = wanted.map((grant, at) => {
    const { memoryBytes: now, highestMemoryBytes: before } = grant;
    const highestMemoryBytes = now === null || before === null ? null : Math.max(now, before);
    return {
      ...asKept(grant, kept),
      highestMemoryBytes,
      earlierLimits: limitsBefore(slice, at, grant),
    };
  });
  const changed = transaction.changeLimits(withAllowancesInForce(slice), gpus);
  const updated = larger.length > 0 ? makeRoom(config, transaction, changed, candidates) : changed;
  transaction.events.push(["updated", updated]);
  return updated;
}

function findUpdatable({ slices }: Transaction, target: Slice, raised?: Raising): Slice {
  const slice = slices.find(({ key }) => key === target.key);
  if (!slice) {
    const problem = `the slice of ${quote(target.name)} has ended`;
    throw new SliceError("NOT_FOUND", problem, "`gpuslice ps` lists those that run");
  }
  if (!isActive(slice) || awaitsRoom(slice)) {
    const problem = `${quote(slice.name)} is still waiting, and has no limits to change yet`;
    throw new SliceError("BAD_USAGE", problem, "start it again with another request");
  }
  if (slice.raising?.untilMs === raised?.untilMs) return slice;
  const problem = raised
    ? `the room for ${quote(slice.name)} came too late, and the raise was undone`
    : `another update of ${quote(slice.name)} is waiting for swapping slices to make room`;
  throw new SliceError("HOST_FAULT", problem, "try again in a moment");
}

function withRaise(slice: Slice, larger: readonly Grant[], { swap }: Config): Slice {
  const gpus = slice.gpus.map((grant) => {
    const { memoryBytes } = larger.find(({ uuid }) => uuid === grant.uuid) ?? grant;
    return { ...grant, memoryBytes };
  });
  const fromBytes = slice.gpus.map(({ memoryBytes }) => memoryBytes);
  const untilMs = Date.now() + swap.timeoutMs + RAISE_GRACE_MS;
  return { ...slice, gpus, raising: { fromBytes, untilMs } };
}

/** An allowance that a lower limit has cut must not come back with a raise: its room may be taken. */
function withAllowancesInForce(slice: Slice): Slice {
  if (!slice.swap) return slice;
  const entries = slice.gpus.map((grant) => [grant.uuid, allowanceOn(slice, grant)] as const);
  return { ...slice, swap: { ...slice.swap, allowances: Object.fromEntries(entries) } };
}

/** A swapping slice runs only with all its memory on the GPU, and no more than its limit may be there. */
function checkHoldsNoMore({ stateDir }: Config, slice: Slice, wanted: readonly Grant[]): void {
  const usage = readSwapUsage(stateDir, slice);
  for (const [at, grant] of wanted.entries()) {
    const { residentBytes = 0, swappedBytes = 0 } = usage?.gpus[at] ?? {};
    const [heldBytes, bytes] = [residentBytes + swappedBytes, grant.memoryBytes ?? 0];
    if (bytes >= Math.min(heldBytes, slice.gpus[at]?.memoryBytes ?? 0)) continue;
    const size = sameUnitFor([heldBytes, bytes]);
    const problem = `${quote(slice.name)} holds ${size(heldBytes)} of GPU ${grant.index}, and a swapping slice that is over its limit of ${size(bytes)} could not run`;
    throw new SliceError("BAD_USAGE", problem, "have it free memory first, or give a higher limit");
  }
}

function changePriority(
  slice: Slice & Requester,
  request: Request,
  config: Config,
): PrioritySetting {
  if (!request.priority) return {};
  if (!canYield(slice)) {
    const problem = `${quote(slice.name)} was started by an earlier release, whose limiter has no priorities`;
    throw new SliceError("BAD_USAGE", problem, "restart it");
  }
  return grantPriority(request, { ...slice, isJob: slice.engine === "slurm" }, config);
}

/** The driver is asked only if GPUs may be earmarked for the queue, or swapping slices need room. */
function readFigures(config: Config, key: string): Partial<GpuFacts> {
  const slices = listSlices(config.stateDir);
  const own = slices.find((slice) => slice.key === key)?.gpus ?? [];
  const isNeeded = slices.some((slice) => isQueued(slice)) || hasSwapOn(own, slices);
  return isNeeded ? readCandidates(config, { listed: slices }) : {};
}

/** The memory limits that the slice has had on one GPU, before `wanted`. */
function limitsBefore(
  slice: Slice,
  position: number,
  wanted: Grant,
): readonly EarlierLimit[] | undefined {
  const held = slice.gpus[position];
  if (!held || countedBytes(held) === countedBytes(wanted)) return held?.earlierLimits;
  const startMs = Date.parse(slice.admittedAt ?? slice.createdAt);
  return addEarlierLimit(held.earlierLimits ?? [], [Date.now(), countedBytes(held)], startMs);
}

function isRaised(wanted: Grant, held: Grant | undefined): boolean {
  const resources = ["memoryBytes", "computePercent"] as const;
  return resources.some((key) => (wanted[key] ?? 0) > (held?.[key] ?? 0));
}

/** Does nothing if the slice has ended meanwhile. */
export function updateOwner(
  config: Config,
  key: string,
  change: (slice: Slice) => Partial<Owner>,
): void {
  inTransaction(config, (transaction) => {
    const slice = transaction.slices.find((each) => each.key === key);
    if (slice) transaction.replace({ ...slice, ...change(slice) });
  });
}
