// Says in words what this host would do with a request, for `gpuslice check`.
import { messageOf, problemOf, SliceError } from "../base/errors.js";
import { formatBytes, formatPercent } from "../base/units.js";
import { hostRamBytes } from "../linux/free-memory.js";
import { checkMaximums, type Config } from "../policy/config.js";
import { decide, needsSlice } from "../policy/decide.js";
import { isEmpty, type Request } from "../policy/request/request.js";
import type { Grant } from "../policy/types.js";
import { readCandidates } from "../slices/candidates.js";
import { listWithGroups, readMemberships } from "../slices/groups.js";
import { isRootless } from "../store/lock.js";
import { isAgentRunning } from "../store/queue-files.js";
import { describeRequest } from "./describe-request.js";
import { warnOfSmallLimit } from "./warnings.js";

export type DecisionText = Readonly<{ lines: readonly string[]; warnings: readonly string[] }>;

export function describeDecision(request: Request, config: Config): DecisionText {
  if (!needsSlice(request, config)) return { lines: [], warnings: [] };
  try {
    return onEachGpu(request, config);
  } catch (error) {
    // `check` also works where no driver is installed. Any other failure is worth a warning.
    const { lines, warnings } = withoutGpus(request, config);
    if (error instanceof SliceError && error.code === "NO_GPU") return { lines, warnings };
    return { lines, warnings: [`cannot tell whether it fits: ${messageOf(error)}`, ...warnings] };
  }
}

function onEachGpu(request: Request, policy: Config): DecisionText {
  const memberships = readMemberships(policy, request.user);
  const slices = listWithGroups(policy.stateDir, memberships);
  const host = {
    policy,
    slices,
    hostRamBytes,
    ...readCandidates(policy, { withDistances: true, listed: slices }),
  };
  const workload = {
    kind: "container",
    request,
    user: request.user,
    groups: memberships.get(request.user),
    // Only root can tell whether the agent runs.
    swapFacts:
      isRootless(policy.stateDir) || isAgentRunning(policy.stateDir)
        ? {}
        : { agent: "stopped" as const },
  } as const;
  const gpus = host.inventory.gpus.filter(({ isMig }) => !isMig);
  // A choice among GPUs, and settings for single ones, are judged for a container that has them all.
  const isForAll = request.gpus ?? request.select ?? policy.default.select;
  const limits: (number | null)[] = [];
  const lines = (isForAll ? [gpus] : gpus.map((gpu) => [gpu])).flatMap((group) => {
    const where = `GPU ${group.map(({ index }) => index).join(",")}`;
    try {
      const decision = decide(
        { ...workload, gpus: { names: group.map(({ uuid }) => uuid) } },
        host,
      );
      const { gpus: grants = [], waiting, swap, noSwapReason } = decision ?? {};
      limits.push(...grants.map(({ memoryBytes }) => memoryBytes));
      if (waiting) return `${where}: it would wait: ${waiting.reason}`;
      const swapping = swap ? ", swaps" : noSwapReason ? `, no swap: ${noSwapReason}` : "";
      return grants.map((grant) => `GPU ${grant.index}: ${describeGrant(grant)}${swapping}`);
    } catch (error) {
      return `${where}: refused: ${problemOf(error)}`;
    }
  });
  return { lines, warnings: warnOfSmallLimit(limits) };
}

function describeGrant(grant: Grant): string {
  const { memoryBytes, computePercent, weight } = grant;
  const from = (source?: string): string =>
    /^(default|maximum|quotas)\./.test(source ?? "") ? ` (${source})` : "";
  return [
    memoryBytes === null
      ? "no memory limit"
      : `memory ${formatBytes(memoryBytes)}${from(grant.memorySource)}`,
    computePercent === null
      ? "no cap"
      : `cap ${formatPercent(computePercent)}${from(grant.computeSource)}`,
    `weight ${weight}${from(grant.weightSource)}`,
    ...(grant.priority ? [`priority ${grant.priority}${from(grant.prioritySource)}`] : []),
  ].join(", ");
}

function withoutGpus(request: Request, config: Config): DecisionText {
  const settings = [request, ...Object.values(request.gpus ?? {})];
  const warnings = warnOfSmallLimit(
    settings.map(({ memory }) => (memory && "bytes" in memory ? memory.bytes : null)),
  );
  try {
    for (const each of settings) checkMaximums(each, config.maximum);
  } catch (error) {
    return { lines: [`refused: ${problemOf(error)}`], warnings };
  }
  const { memory, compute } = config.maximum;
  const implied = { ...(memory && { memory }), ...(compute && { compute }), ...config.default };
  return {
    lines: isEmpty(implied) ? [] : describeRequest({ ...implied, ...request }).split("\n"),
    warnings,
  };
}
