// Says in words why a swapping slice waits, runs from host RAM or cannot move. It needs no root.
import { quote } from "../../base/text.js";
import type { WaitReason } from "../../policy/residency/wait-reason.js";
import type { Slice } from "../../store/records.js";
import type { SwapProblem, SwapUsage } from "../../store/swap-usage.js";

/** An agent that runs has given a waiting slice room, or a reason, long before this. */
const SILENCE_MS = 2000;

type Explanation = Readonly<{ problem: string; remedy: string }>;

const EXPLANATIONS: Readonly<Record<SwapProblem, Explanation>> = {
  "no-copy-channel": {
    problem: "the driver gave its limiter no channel to copy with",
    remedy: "run `gpuslice doctor --swap`",
  },
  "test-failed": {
    problem: "a test pattern came back changed, so its memory is never moved",
    remedy: "run `gpuslice doctor --swap`, and go without swap on this driver",
  },
  "no-host-memory": {
    problem: "there is too little free RAM for it, on the host or in its memory cgroup",
    remedy: "raise the container's memory limit, or free some RAM",
  },
  "driver-failed": {
    problem: "a driver call failed, so the move was undone and will be tried again",
    remedy: "see `dmesg`, and try again",
  },
  unknown: {
    problem: "its limiter gives a cause that this release does not know",
    remedy: "run `gpuslice doctor --swap`",
  },
};

export function explainProblem(problem: SwapProblem): Explanation {
  return EXPLANATIONS[problem];
}

/**
 * A sentence for `ps`, or undefined if the slice neither waits nor runs from host RAM. The names in
 * it are quoted for a terminal.
 */
export function swapReasonOf(
  slice: Slice,
  usage: SwapUsage | undefined,
  nowMs = Date.now(),
): string | undefined {
  if (!slice.swap || !usage) return undefined;
  // A resume stays on record until the agent's next step, though the slice may be running by then.
  if (!usage.any.waiting && !(slice.swap.isResuming && usage.any.paused)) return undefined;
  if (slice.state === "suspended") return "waiting for `gpuslice resume`";
  const what = usage.any.fromHost ? "running from host RAM" : "waiting for room";
  const why = causeOf(slice.swap.reason, usage, nowMs);
  return why === undefined ? what : `${what}: ${why}`;
}

function causeOf(
  reason: WaitReason | undefined,
  { keepWaitingNs, waitingSinceNs, problem, any }: SwapUsage,
  nowMs: number,
): string | undefined {
  const other = reason?.name === undefined ? "another slice" : `slice ${quote(reason.name)}`;
  if (reason?.cause === "stuck") return `${other} does not move out`;
  if (reason?.cause === "full") return "it does not fit beside the memory that cannot move";
  // Only root can see the agent's lock. But an agent that runs keeps confirming a good reason.
  const heardMs = Math.max(keepWaitingNs, waitingSinceNs ?? nowMs * 1e6) / 1e6;
  const isSilent = nowMs - heardMs > SILENCE_MS;
  // Before a wait times out, an agent that runs has seen progress or named the slice that is stuck.
  if (reason?.cause === "moving" && !(isSilent && any.fromHost))
    return "other slices are moving out";
  if (!reason && problem) return "its own move failed";
  if (!reason && any.movingIn) return "its memory is moving in";
  if (isSilent || (any.fromHost && !reason))
    return "the agent is not running, or cannot read the driver";
  if (reason?.cause === "priority") return `${other} has a higher priority`;
  return reason && "other slices are having their turn";
}
