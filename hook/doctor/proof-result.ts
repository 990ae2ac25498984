// Turns the probe's measurements into findings.
import { formatBytes, GIB } from "../base/units.js";
import { TOLERANCE_BYTES } from "../policy/memory-tolerance.js";
import { describeGpu, type Gpu } from "../policy/types.js";
import { fail, type Finding, ok, skip, warn } from "./finding.js";
import { BLOCK_BYTES, type MemoryReport } from "./probe.js";
import type { LowProgress, Progress } from "./steady-time.js";

export const LIMIT_BYTES = 2 * GIB;
export const CAP_PERCENT = 50;
export const WEIGHTS = { light: 50, heavy: 150 } as const;

/** Wide, since the measurement is short and a GPU's clock may vary with its load. */
const CAP_MARGIN_POINTS = 12;
const WEIGHT_MARGIN_POINTS = 8;
/** A load that yields still runs for 3% of the time. One that does not gets 40% or more. */
const MAX_YIELDING_PERCENT = 20;
/** The 60 ms for which a load that yields runs every 2 s are 12% of this, so they cannot fail it. */
const MIN_STEADY_MS = 500;

const LIMIT_FAILED_REMEDY =
  "do not rely on this limit here: reinstall gpuslice, or move to a newer release or a tested " +
  "driver, and report this output";

/** `driverBytes` is the probe's peak memory as the driver reports it to the host. */
export function evaluateMemory(
  gpu: Gpu,
  report: MemoryReport,
  driverBytes: number | undefined,
): Finding[] {
  const { cudaTotalBytes, nvmlTotalBytes = 0, freeBytes, grantedBytes } = report;
  const slice = `a slice of ${formatBytes(LIMIT_BYTES)}`;
  const result = (check: string, holds: boolean, detail: string): Finding =>
    holds ? ok(check, detail) : fail(check, detail, LIMIT_FAILED_REMEDY);

  const wasRefused = grantedBytes <= LIMIT_BYTES;
  const gotWhatWasFree = Math.abs(freeBytes - grantedBytes) <= 2 * BLOCK_BYTES;
  const driverCount =
    driverBytes === undefined ? "" : `; the driver counts ${formatBytes(driverBytes)}`;
  return [
    result(
      "memory limit",
      wasRefused && gotWhatWasFree && (driverBytes ?? 0) <= LIMIT_BYTES + TOLERANCE_BYTES,
      `${slice} on ${describeGpu(gpu)} got ${formatBytes(grantedBytes)} in addition to its context, ` +
        `and was ${wasRefused ? "then" : "not"} refused${driverCount}`,
    ),
    result(
      "memory shown",
      cudaTotalBytes === LIMIT_BYTES && nvmlTotalBytes === LIMIT_BYTES,
      `${slice} has a total of ${formatBytes(cudaTotalBytes)} in CUDA and ` +
        `${formatBytes(nvmlTotalBytes)} in NVML`,
    ),
    ...(driverBytes === undefined ? [UNLISTED] : []),
  ];
}

const UNLISTED = skip(
  "guard",
  "the driver did not list the probe under its PID, so the guard would not see it",
  "run gpuslice in the host's PID namespace",
);

/** `sharePercent` is the probe's throughput under the cap, as a percentage of its baseline. */
export function evaluateCap(sharePercent: number): Finding {
  const check = "compute cap";
  const detail = `under a cap of ${CAP_PERCENT}% a load ran at ${sharePercent.toFixed(1)}% of full speed`;
  if (sharePercent > CAP_PERCENT + CAP_MARGIN_POINTS)
    return fail(check, detail, LIMIT_FAILED_REMEDY);
  if (sharePercent >= CAP_PERCENT - CAP_MARGIN_POINTS) return ok(check, detail);
  return warn(check, detail, "the cap holds, but costs too much; try again on a quiet host");
}

/** The arguments are the throughputs of two probes that competed, with the weights in WEIGHTS. */
export function evaluateWeights(lightSpeed: number, heavySpeed: number): Finding {
  const { light, heavy } = WEIGHTS;
  const expected = (100 * heavy) / (light + heavy);
  const share = (100 * heavySpeed) / (lightSpeed + heavySpeed);
  const detail = `with a weight of ${heavy} against ${light} a load did ${share.toFixed(1)}% of the work, where ${expected}% is due`;
  return Math.abs(share - expected) <= WEIGHT_MARGIN_POINTS
    ? ok("weights", detail)
    : fail("weights", detail, LIMIT_FAILED_REMEDY);
}

/**
 * `fullSpeed` is the low probe's baseline, in kernels per second. `fault` is one that either limiter
 * reported, which settles the matter where the stream was too uneven to.
 */
export function evaluatePriority(
  { steady, overall }: LowProgress,
  fullSpeed: number,
  fault?: string,
): Finding {
  const percentOf = ({ ms, kernels }: Progress): number => (100_000 * kernels) / (fullSpeed * ms);
  const wasSteady = steady.ms >= MIN_STEADY_MS;
  const lowPercent = percentOf(wasSteady ? steady : overall);
  const detail = `beside a stream of short kernels of a higher priority, a load ran at ${lowPercent.toFixed(1)}% of full speed`;
  if (lowPercent <= MAX_YIELDING_PERCENT) return ok("priority", detail);
  if (fault)
    return fail("priority", `${detail}, and a slice had a fault: ${fault}`, LIMIT_FAILED_REMEDY);
  if (wasSteady) return fail("priority", `${detail}, so it did not yield`, LIMIT_FAILED_REMEDY);
  return warn(
    "priority",
    `${detail}, but the stream was short of CPU time, and kept its pace for only ${steady.ms.toFixed(0)} ms`,
    "try again on a quiet host; if it stays so, do not rely on priority here",
  );
}
