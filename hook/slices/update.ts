// Changes a running slice: its limits, or what its record says of its owner.
import { SliceError } from "../base/errors.js";
import { quote } from "../base/text.js";
import type { Config } from "../policy/config.js";
import { checkChange } from "../policy/decide.js";
import { changeGrants, type Liftable } from "../policy/grants.js";
import { addEarlierLimit, countedBytes, type EarlierLimit } from "../policy/history/entry.js";
import { asKept, type Keepable } from "../policy/kept.js";
import type { Request } from "../policy/request/request.js";
import { grantPriority, type Requester } from "../policy/priority.js";
import type { PrioritySetting } from "../policy/request/slice-settings.js";
import { type Grant, isActive } from "../policy/types.js";
import { listSlices } from "../store/listing.js";
import { hasQueueMarker } from "../store/queue-files.js";
import { canYield, type Owner, type Slice } from "../store/records.js";
import { askAgent, shouldAskAgent } from "./ask-agent.js";
import { readMemberships, storeGroups } from "./groups.js";
import { readCandidates } from "./overview.js";
import { type GpuFacts, isQueued } from "./queue.js";
import { inTransaction } from "./transaction.js";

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
  const answer = shouldAskAgent(config)
    ? askAgent(config, { update: { key: target.key, request, lifted } })
    : undefined;
  if (answer?.slice) return answer.slice;
  const { candidates } = known ?? readQueueFacts(config);
  const memberships = readMemberships(config);
  return inTransaction(config, (transaction) => {
    storeGroups(transaction, memberships);
    const slice = transaction.slices.find(({ key }) => key === target.key);
    if (!slice) {
      const problem = `the slice of ${quote(target.name)} has ended`;
      throw new SliceError("NOT_FOUND", problem, "`gpuslice ps` lists those that run");
    }
    if (!isActive(slice)) {
      const problem = `${quote(slice.name)} is still waiting, and has no limits to change yet`;
      throw new SliceError("BAD_USAGE", problem, "start it again with another request");
    }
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
    checkChange(slice, wanted, { policy: config, slices: transaction.slices, candidates });
    const gpus = wanted.map((grant, at) => {
      const { memoryBytes: now, highestMemoryBytes: before } = grant;
      const highestMemoryBytes = now === null || before === null ? null : Math.max(now, before);
      return {
        ...asKept(grant, kept),
        highestMemoryBytes,
        earlierLimits: limitsBefore(slice, at, grant),
      };
    });
    const updated = transaction.changeLimits(slice, gpus);
    transaction.events.push(["updated", updated]);
    return updated;
  });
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

/** Which GPUs are earmarked depends on the driver's figures. With an empty queue it is not asked. */
function readQueueFacts(config: Config): Partial<GpuFacts> {
  const slices = hasQueueMarker(config.stateDir) ? listSlices(config.stateDir) : [];
  return slices.some((slice) => isQueued(slice)) ? readCandidates(config, slices) : {};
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
