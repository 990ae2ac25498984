// Says in words why a swapping slice waits, runs from host RAM or cannot move. It needs no root.
import { quote } from "../../base/text.js";
import type { WaitReason } from "../../policy/residency/wait-reason.js";
import type { Slice } from "../../store/records.js";
import type { SwapProblem, SwapUsage } from "../../store/swap-usage.js";

/** An agent that runs has seen a waiting slice again long before this. */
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
  { agentSeenNs, waitingSinceNs, problem, any }: SwapUsage,
  nowMs: number,
): string | undefined {
  if (!reason && problem) return "its own move failed";
  if (!reason && any.movingIn) return "its memory is moving in";
  // A reason outlives the agent that stored it, and only root can see the agent's lock.
  const heardMs = Math.max(agentSeenNs, waitingSinceNs ?? nowMs * 1e6) / 1e6;
  if (nowMs - heardMs > SILENCE_MS) return "the agent is not running, or cannot read the driver";
  if (!reason) return undefined;
  const other = reason.name === undefined ? "another slice" : `slice ${quote(reason.name)}`;
  return {
    moving: "other slices are moving out",
    turn: "other slices are having their turn",
    priority: `${other} has a higher priority`,
    stuck: `${other} does not move out`,
    full: "it does not fit beside the memory that cannot move",
  }[reason.cause];
}
