// Says in words what this host would do with a request, for `gpuslice check`.
import { problemOf } from "../base/errors.js";
import { formatBytes, formatPercent } from "../base/units.js";
import { readInventory } from "../gpu/inventory.js";
import { checkMaximums, type Config } from "../policy/config.js";
import { decide, needsSlice } from "../policy/decide.js";
import { isEmpty, type Request } from "../policy/request/request.js";
import type { Grant } from "../policy/types.js";
import { listSlices } from "../store/listing.js";
import { describeRequest } from "./describe-request.js";
import { warnOfSmallLimit } from "./warnings.js";

export type DecisionText = Readonly<{ lines: readonly string[]; warnings: readonly string[] }>;

export function describeDecision(request: Request, config: Config): DecisionText {
  if (!needsSlice(request, config)) return { lines: [], warnings: [] };
  try {
    return onEachGpu(request, config);
  } catch {
    return withoutGpus(request, config); // `check` also works where there is no driver
  }
}

function onEachGpu(request: Request, policy: Config): DecisionText {
  const inventory = readInventory(policy.nvmlLibrary);
  const host = { policy, inventory, slices: listSlices(policy.stateDir) };
  const gpus = inventory.gpus.filter(({ isMig }) => !isMig);
  // Settings for single GPUs only make sense in a container that has them all.
  const groups = request.gpus ? [gpus] : gpus.map((gpu) => [gpu]);
  const limits: (number | null)[] = [];
  const lines = groups.flatMap((group) => {
    try {
      const names = group.map(({ uuid }) => uuid);
      const grants = decide({ kind: "container", request, gpus: { names } }, host);
      limits.push(...grants.map(({ memoryBytes }) => memoryBytes));
      return grants.map((grant) => `GPU ${grant.index}: ${describeGrant(grant)}`);
    } catch (error) {
      return `GPU ${group.map(({ index }) => index).join(",")}: refused: ${problemOf(error)}`;
    }
  });
  return { lines, warnings: warnOfSmallLimit(limits) };
}

function describeGrant(grant: Grant): string {
  const { memoryBytes, computePercent, weight } = grant;
  const from = (source?: string): string =>
    /^(default|maximum)\./.test(source ?? "") ? ` (${source})` : "";
  return [
    memoryBytes === null
      ? "no memory limit"
      : `memory ${formatBytes(memoryBytes)}${from(grant.memorySource)}`,
    computePercent === null
      ? "no cap"
      : `cap ${formatPercent(computePercent)}${from(grant.computeSource)}`,
    `weight ${weight}${from(grant.weightSource)}`,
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
