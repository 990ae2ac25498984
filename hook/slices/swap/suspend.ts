// Suspends and resumes a swapping slice, and tells how far that has come.
import { AGENT_START_COMMAND, SliceError } from "../../base/errors.js";
import { quote } from "../../base/text.js";
import type { Config } from "../../policy/config.js";
import { allowanceOn, isActive, swaps } from "../../policy/types.js";
import { isRootless } from "../../store/lock.js";
import { isAgentRunning } from "../../store/queue-files.js";
import { readRecord, type Slice } from "../../store/records.js";
import { setSwapMarker } from "../../store/swap-marker.js";
import { readSwapUsage, type SwapProblem, type SwapUsage } from "../../store/swap-usage.js";
import { changeThroughAgent } from "../ask-agent.js";
import { inTransaction } from "../transaction.js";
import { storeSwaps, withHostAllowances } from "./allowances.js";
import { readSwappers } from "./facts.js";
import { explainProblem, swapReasonOf } from "./reasons.js";

/** A limiter tries a failed move again, and goes on showing the problem until one works. */
const RETRY_MS = 3000;
/** A GPU can seem too full for a moment, as while a process on it exits. */
const FULL_MS = 3000;

export type Action = "suspend" | "resume";

export type Progress = Readonly<{
  isDone: boolean;
  /** Sums over the slice's GPUs. */
  residentBytes: number;
  unmovableBytes: number;
  swappedBytes: number;
  /** What a resume is waiting for. */
  reason: string | undefined;
}>;

/** Returns as soon as the slice's processes have been told. Doing it twice does no harm. */
export function beginAction(config: Config, target: Slice, action: Action): Slice {
  checkCanSuspend(target);
  const { stateDir } = config;
  const changed = changeThroughAgent(config, { swap: { key: target.key, action } });
  if (changed) return changed;
  return inTransaction(config, (transaction) => {
    const slice = transaction.slices.filter(swaps).find(({ key }) => key === target.key);
    if (!slice) throw hasEnded(target);
    setSwapMarker(stateDir, true);
    if (action === "resume") {
      const resumed = transaction.replace({
        ...slice,
        state: "active",
        swap: { ...slice.swap, isResuming: true },
      });
      if (slice.state === "suspended") transaction.events.push(["resumed", resumed]);
      return resumed;
    }

    const usage = readSwapUsage(stateDir, slice);
    const allowances = Object.fromEntries(
      slice.gpus.map((grant, at) => [
        grant.uuid,
        Math.min(allowanceOn(slice, grant), usage?.gpus[at]?.unmovableBytes ?? 0),
      ]),
    );
    const suspended = transaction.replace({
      ...slice,
      state: "suspended",
      swap: { ...slice.swap, allowances, isResuming: undefined, reason: undefined },
    });
    storeSwaps(transaction, withHostAllowances(readSwappers(stateDir, transaction.slices)));
    if (slice.state !== "suspended") transaction.events.push(["suspended", suspended]);
    return suspended;
  });
}

function checkCanSuspend(slice: Slice): void {
  if (!swaps(slice)) {
    throw new SliceError(
      "BAD_USAGE",
      `${quote(slice.name)} does not swap, so its GPU memory cannot be moved`,
      "start it again with gpuslice.swap=true, or with `gpuslice run --swap`",
    );
  }
  if (isActive(slice)) return;
  const problem = `${quote(slice.name)} is still in the queue, and holds no GPU memory`;
  throw new SliceError("BAD_USAGE", problem, "wait until it has started");
}

function hasEnded({ name }: Slice): SliceError {
  const problem = `the slice of ${quote(name)} has ended`;
  return new SliceError("NOT_FOUND", problem, "`gpuslice ps` lists those that run");
}

/** Follows an action that has begun. It reads only what every user can read. */
export class ActionWatcher {
  #failing: Readonly<{ movedBytes: number; sinceMs: number }> | undefined;
  #fullSinceMs: number | undefined;

  constructor(
    private readonly stateDir: string,
    private readonly target: Slice,
    private readonly action: Action,
  ) {}

  /** Throws if the action can no longer finish. */
  poll(): Progress {
    const { stateDir, target, action } = this;
    const name = quote(target.name);
    const slice = readRecord(stateDir, target.key);
    if ("unusable" in slice) throw hasEnded(target);
    if ((slice.state === "suspended") !== (action === "suspend")) {
      const problem = `someone ${action === "suspend" ? "resumed" : "suspended"} ${name} meanwhile`;
      throw new SliceError("HOST_FAULT", problem, "try again");
    }
    const usage = readSwapUsage(stateDir, slice);
    if (!usage) {
      const problem = `cannot tell where the memory of ${name} is, since its usage file is damaged`;
      throw new SliceError("HOST_FAULT", problem, "restart it");
    }

    const sum = (key: keyof SwapUsage["gpus"][number]): number =>
      usage.gpus.reduce((total, gpu) => total + gpu[key], 0);
    const [residentBytes, unmovableBytes] = [sum("residentBytes"), sum("unmovableBytes")];
    const swappedBytes = sum("swappedBytes");
    // After a failed test pattern all memory counts as unmovable, which would look like success.
    if (action === "suspend" && usage.problem === "test-failed") throw this.#failure(usage.problem);
    // The agent ends a resume. By the next look, a busy neighbour may have taken the room again.
    const isDone =
      action === "suspend"
        ? usage.all.paused && residentBytes === unmovableBytes
        : !slice.swap?.isResuming && (swappedBytes === 0 || !usage.problem);
    if (!isDone) this.#checkCanFinish(usage);
    if (!isDone && action === "resume") this.#checkFits(slice);
    const reason = action === "resume" ? swapReasonOf(slice, usage) : undefined;
    return { isDone, residentBytes, unmovableBytes, swappedBytes, reason };
  }

  #checkFits({ name, swap }: Slice): void {
    const nowMs = performance.now();
    this.#fullSinceMs = swap?.reason?.cause === "full" ? (this.#fullSinceMs ?? nowMs) : undefined;
    if (nowMs - (this.#fullSinceMs ?? nowMs) < FULL_MS) return;
    throw new SliceError(
      "OVER_CAPACITY",
      `${quote(name)} is no longer suspended, but does not fit beside the memory that cannot move, so it will run from host RAM`,
      "stop another slice on its GPU, or a process outside any slice, and it moves back by itself",
    );
  }

  #checkCanFinish({ problem, out, in: movedIn }: SwapUsage): void {
    const { stateDir, action } = this;
    const name = quote(this.target.name);
    if (action === "resume" && !isRootless(stateDir) && !isAgentRunning(stateDir)) {
      throw new SliceError(
        "HOST_FAULT",
        `${name} is no longer suspended, but the agent that gives it room on the GPU is not running`,
        `start it with ${AGENT_START_COMMAND}`,
      );
    }
    const [movedBytes, nowMs] = [out.bytes + movedIn.bytes, performance.now()];
    if (!problem || this.#failing?.movedBytes !== movedBytes)
      this.#failing = problem && { movedBytes, sinceMs: nowMs };
    if (!problem || nowMs - (this.#failing?.sinceMs ?? nowMs) < RETRY_MS) return;
    throw this.#failure(problem);
  }

  #failure(problem: SwapProblem): SliceError {
    const name = quote(this.target.name);
    const why = explainProblem(problem);
    const outcome =
      this.action === "suspend"
        ? `${name} stays suspended until \`gpuslice resume\`, but cannot free its GPU memory`
        : `${name} is no longer suspended, but cannot move back to the GPU`;
    return new SliceError("HOST_FAULT", `${outcome}: ${why.problem}`, why.remedy);
  }
}
