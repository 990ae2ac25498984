// What the limiter reports as having gone wrong in a slice, in words.
import { REGION } from "./region.js";

/** A refused call counts as a fault for this long, unless such a call succeeds in the meantime. */
const REFUSAL_LASTS_NS = 600e9;

const CANNOT_PAUSE = "it has a compute cap, and the driver would not pause its work";

/** enum gs_fault, in words. */
export const FAULTS: readonly (string | null)[] = [
  null,
  `more than ${REGION.maxSlots} of its processes used the GPU at once`,
  `its processes shared more than ${REGION.maxShares} blocks of memory at once`,
  "the driver was asked for memory in a form that this version of gpuslice does not know",
  "a process allocated on a GPU that is not part of the slice",
  CANNOT_PAUSE,
];

/** gs_slot_gpu.failing, in words. */
const FAILING: readonly (readonly [bits: number, words: string])[] = [
  [REGION.failingPause, CANNOT_PAUSE],
  [REGION.failingTimeslice, "weights do not work, because the driver would not set its time slice"],
  [
    REGION.failingYield,
    "it cannot yield to a higher priority, because the driver would not pause its work",
  ],
  [
    REGION.failingPutPointers,
    "lower priorities do not pause for it, because its channels' put pointers were not found",
  ],
  [
    REGION.failingWatch,
    "priority does not work, because it could not start a thread or map the host's census file",
  ],
  [
    REGION.failingCounters | REGION.failingGpuBusy | REGION.failingPending,
    "metering does not work, because the driver would not report its use of the GPU, so it may " +
      "count as busy when it is not",
  ],
];

const OF_PRIORITY = REGION.failingYield | REGION.failingPutPointers | REGION.failingWatch;

/** The part of `fault` that keeps priority from working, if there is one. */
export function priorityFaultIn(fault: string | null | undefined): string | undefined {
  return FAILING.find(([bits, words]) => bits & OF_PRIORITY && fault?.includes(words))?.[1];
}

export type Faults = Readonly<{
  /** What is wrong at present. */
  fault: string | null;
  /** The latest reason, other than a full slice, for which the limiter refused a call. */
  lastRefusal: string | null;
}>;

/** `failing` has the bits of all live processes. A `refusedNs` of 0 is an unknown time. */
export function describeFaults(code: number, refusedNs: number, failing: number): Faults {
  const lastRefusal = code === 0 ? null : (FAULTS[code] ?? `fault ${code}`);
  const isRecent = refusedNs === 0 || Date.now() * 1e6 - refusedNs < REFUSAL_LASTS_NS;
  const present = new Set([
    ...FAILING.filter(([bits]) => failing & bits).map(([, words]) => words),
    ...(lastRefusal !== null && isRecent ? [lastRefusal] : []),
  ]);
  return { fault: [...present].join("; ") || null, lastRefusal };
}
