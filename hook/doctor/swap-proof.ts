// Shows on a real GPU that a slice's memory goes to host RAM and comes back unchanged.
import { SliceError } from "../base/errors.js";
import { formatBytes } from "../base/units.js";
import { availableBytes } from "../policy/placement.js";
import { checkCanSwap, checkDriverCanSwap } from "../policy/swap-support.js";
import { allowanceOn, describeGpu, type HostGpu } from "../policy/types.js";
import { candidatesOf } from "../slices/candidates.js";
import { listSlices } from "../store/listing.js";
import { type Finding, skip } from "./finding.js";
import { LIMIT_BYTES } from "./proof-result.js";
import { evaluateRoundTrip } from "./swap-result.js";
import { runRoundTrip } from "./swap-trial.js";
import type { ProofContext } from "./trial.js";

/** Uses the GPU with the most room. A busy one will do, since nothing is timed. */
export async function proveSwap(context: ProofContext, gpus: readonly HostGpu[]): Promise<Finding> {
  const refusal = refusalOf(context);
  if (refusal) return skip("swap", refusal.problem, refusal.remedy);
  const [best] = roomOnEach(context, gpus).sort((a, b) => b.roomBytes - a.roomBytes);
  if (!best) return skip("swap", "no GPU here can take a trial slice", "see the findings above");
  const { gpu, roomBytes } = best;
  if (roomBytes < LIMIT_BYTES) {
    const detail = `no room for a trial slice: ${describeGpu(gpu)} has ${formatBytes(roomBytes)} that no slice may use`;
    const remedy = `run it again when ${formatBytes(LIMIT_BYTES)} is free; \`gpuslice suspend\` frees a swapping slice's part`;
    return skip("swap", detail, remedy);
  }
  return evaluateRoundTrip(gpu, await runRoundTrip(context, gpu));
}

/** Why this host refuses swap to every slice, if it does. */
function refusalOf({ config, monitor }: ProofContext): SliceError | undefined {
  try {
    checkDriverCanSwap(monitor.inventory.driverVersion);
    checkCanSwap([], {}, config);
    return undefined;
  } catch (error) {
    if (error instanceof SliceError) return error;
    throw error;
  }
}

/** The trial slice reserves nothing, so it must keep clear of every reservation and allowance. */
function roomOnEach(
  { config, monitor }: ProofContext,
  gpus: readonly HostGpu[],
): Readonly<{ gpu: HostGpu; roomBytes: number }>[] {
  const slices = listSlices(config.stateDir);
  const candidates = candidatesOf(config, monitor.report(), slices);
  return gpus.flatMap((gpu) => {
    const candidate = candidates.find(({ uuid }) => uuid === gpu.uuid);
    if (!candidate) return [];
    const allowedBytes = slices.reduce((total, slice) => total + allowanceOn(slice, gpu), 0);
    const spareBytes = Math.max(0, availableBytes(candidate, slices, config) - allowedBytes);
    return { gpu, roomBytes: Math.min(spareBytes, monitor.memory(gpu).freeBytes) };
  });
}
