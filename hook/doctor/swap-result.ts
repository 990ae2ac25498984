// Judges what the swap proof saw.
import { formatBytes } from "../base/units.js";
import { describeGpu, type Gpu } from "../policy/types.js";
import { explainProblem } from "../slices/swap/reasons.js";
import type { SwapProblem } from "../store/swap-usage.js";
import { fail, type Finding, ok, skip, warn } from "./finding.js";
import { PATTERN_BYTES } from "./swap-probe.js";

export const SWAP_FAILED_REMEDY =
  "do not use swap on this host, and report it with this output and the driver's version";

/** After a move. `driverBytes` is the driver's count for the probe, if it lists the probe. */
export type Move = Readonly<{
  problem: SwapProblem | undefined;
  swappedBytes: number;
  driverBytes: number | undefined;
}>;

/** There is no move back after a move out that failed. */
export type RoundTrip = Readonly<{
  driverBytesBefore: number | undefined;
  out: Move;
  back?: Move;
  isIntact: boolean;
}>;

export function evaluateRoundTrip(gpu: Gpu, trip: RoundTrip): Finding {
  const { driverBytesBefore: before, out, back, isIntact } = trip;
  const slice = `a slice on ${describeGpu(gpu)}`;
  const failure = (detail: string): Finding => fail("swap", detail, SWAP_FAILED_REMEDY);
  if (!isIntact) return failure(`the memory of ${slice} came back changed`);

  const problem = out.problem ?? back?.problem;
  if (problem) {
    const detail = `${slice} could not be moved ${out.problem ? "out" : "back"}: ${explainProblem(problem).problem}`;
    if (problem !== "no-host-memory") return failure(detail);
    return skip("swap", detail, "run it again with more RAM free");
  }
  if (out.swappedBytes < PATTERN_BYTES) {
    const sizes = `${formatBytes(out.swappedBytes)}, less than its pattern of ${formatBytes(PATTERN_BYTES)}`;
    return failure(`${slice} moved out only ${sizes}`);
  }

  const moved = `${slice} moved ${formatBytes(out.swappedBytes)} to host RAM and back, and its pattern is intact`;
  if (before === undefined) {
    const detail = `${moved}, but the driver did not list the probe, so nothing shows that the memory was freed`;
    return warn("swap", detail, "run gpuslice in the host's PID namespace");
  }
  // A process with no memory on a GPU may be left out of its list.
  const [whileOut, after] = [out.driverBytes ?? 0, back?.driverBytes ?? 0];
  const counts = `the driver counted ${[before, whileOut, after].map(formatBytes).join(", then ")}`;
  if (before - whileOut < PATTERN_BYTES) return failure(`${moved}, but was not freed: ${counts}`);
  if (after - whileOut < PATTERN_BYTES)
    return failure(`${moved}, but did not return to the GPU: ${counts}`);
  return ok("swap", `${moved}; ${counts}`);
}
