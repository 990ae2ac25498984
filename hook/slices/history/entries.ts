// Turns a slice's record and usage file into its entry in the history.
import { bootId } from "../../linux/processes.js";
import {
  countedBytes,
  type End,
  type Entry,
  HISTORY_VERSION,
  type SwapReported,
} from "../../policy/history/entry.js";
import { lastSeenMs, type Slice } from "../../store/records.js";
import { readSwapUsage, type SwapUsage } from "../../store/swap-usage.js";
import { readLastMeasuredMs, readUsage } from "../../store/usage-file.js";

const MAX_COUNT = 2 ** 32;
/** Far more than any link between a GPU and its host can carry. */
const MAX_BYTES_PER_MS = 1e9;

/** For a slice that lives, or is being released at this moment. */
export function entryOf(stateDir: string, slice: Slice, end: End, endMs = Date.now()): Entry {
  const { key, engine, id, name, user } = slice;
  const createdMs = Date.parse(slice.createdAt);
  const startMs =
    slice.state === "waiting" ? null : Date.parse(slice.admittedAt ?? slice.createdAt);
  const deadline = startMs === null ? slice.waiting?.deadline : undefined; // its wait ends there
  const lastMs = Math.min(endMs, deadline ? Date.parse(deadline) : Infinity);
  const usage = startMs === null ? undefined : readUsage(stateDir, slice);
  const swapUsage = usage && readSwapUsage(stateDir, slice);
  const ageMs = Math.max(0, Date.now() - createdMs);
  const gpus = (startMs === null ? [] : slice.gpus).map((grant, position) => {
    const { uuid, index, earlierLimits } = grant;
    const use = usage?.gpus[position];
    const swap = swapUsage?.gpus[position];
    // The bounds keep one slice's false figures from swamping the sums of a user or a GPU.
    const selfReported = use && {
      peakBytes: Math.min(use.peakBytes, grant.totalBytes),
      busyMs: Math.min(Math.round(use.busySeconds * 1000), ageMs),
      refusals: Math.min(use.refusals, MAX_COUNT),
      ...(swap && {
        residentBytes: swap.residentBytes,
        swappedBytes: swap.swappedBytes,
        unmovableBytes: swap.unmovableBytes,
      }),
    };
    return { uuid, index, limitBytes: countedBytes(grant), earlierLimits, selfReported };
  });
  return {
    ...{ version: HISTORY_VERSION, key, engine, id, name, user, createdMs, startMs },
    ...{ endMs: Math.max(lastMs, startMs ?? createdMs), end, gpus },
    swap: slice.swap && { selfReported: swapUsage && swapReportedOf(swapUsage, ageMs) },
  };
}

function swapReportedOf(usage: SwapUsage, ageMs: number): SwapReported {
  return {
    movesOut: Math.min(usage.out.moves, MAX_COUNT),
    movesIn: Math.min(usage.in.moves, MAX_COUNT),
    movedBytes: Math.min(usage.out.bytes + usage.in.bytes, ageMs * MAX_BYTES_PER_MS),
    waitedMs: Math.min(Math.round(usage.waitedSeconds * 1000), ageMs),
    hostBytes: usage.hostBytes,
  };
}

export function entryOfLive(stateDir: string, slice: Slice): Entry {
  return entryOf(stateDir, slice, slice.state === "waiting" ? "waiting" : "running");
}

/**
 * A slice that is found dead ends at its last sign of life: when the host last saw it, or when its
 * limiter last measured GPU time. A false time from the limiter can only lengthen its own slice.
 */
export function entryOfDead(stateDir: string, slice: Slice): Entry {
  const measuredMs = Math.min(readLastMeasuredMs(stateDir, slice) ?? 0, Date.now());
  const endMs = Math.max(lastSeenMs(stateDir, slice.key), measuredMs);
  return entryOf(stateDir, slice, slice.bootId === bootId() ? "unobserved" : "reboot", endMs);
}
