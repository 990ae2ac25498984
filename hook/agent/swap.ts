// The agent's part in swap: it decides when to run the residency policy, and tells waiting slices to
// keep waiting. The allowances are in the records, so a new agent carries on where a dead one stopped.
import { statSync } from "node:fs";
import { DriverSession } from "../gpu/session.js";
import type { Config } from "../policy/config.js";
import { INITIAL_STATE } from "../policy/residency/plan.js";
import { allowanceOn, isActive, swaps } from "../policy/types.js";
import { clearMarkerUnlessSwapping, planStep, type Step, storeStep } from "../slices/swap/step.js";
import { listSlices } from "../store/listing.js";
import { hostPaths } from "../store/paths.js";
import type { Slice } from "../store/records.js";
import { readSwapMarker } from "../store/swap-marker.js";
import { readSwapChanges, writeWaitSeen } from "../store/swap-usage.js";
import { ProcessTable } from "./process-table.js";

/** How often to look for news. Only a slice with less than its limit can have any. */
const POLL_MS = { short: 5, swapping: 100, unused: 500 };
/** The longest time between two steps. Each asks the driver. */
const STEP_MS = { moving: 10, waiting: 50, quiet: 500 };
const LIST_MS = 500;
/** After this many steps in a row that changed nothing, news and moves are heeded less often. */
const EAGER_STEPS = 50;

export class SwapController {
  /** Open only while a slice swaps. It is not shared, so that no report is older than its request. */
  readonly #driver: DriverSession;
  readonly #processes: ProcessTable;
  #state = INITIAL_STATE;
  #slices: readonly Slice[] = [];
  #listed = { revision: "", atMs: -Infinity };
  /** The slices whose allowance is short, each with its counter of changes at the last step. */
  #watched: readonly Readonly<{ slice: Slice; changes: number | undefined }>[] = [];
  #step = { atMs: -Infinity, intervalMs: 0, fruitless: 0 };
  /** A writer that was killed may have changed a record and not yet the limits file. */
  #needsRepair = true;
  #pollMs = POLL_MS.unused;

  constructor({ stateDir, nvmlLibrary }: Config) {
    this.#driver = new DriverSession(nvmlLibrary);
    this.#processes = new ProcessTable(stateDir);
  }

  /** When to call `serve` again. */
  get pollMs(): number {
    return this.#pollMs;
  }

  /** It never waits for the state lock. */
  async serve(config: Config): Promise<void> {
    const { stateDir } = config;
    const marker = readSwapMarker(stateDir);
    if (marker === undefined) {
      this.#rest();
      return;
    }
    const nowMs = performance.now();
    const directory = statSync(hostPaths(stateDir).slices, { throwIfNoEntry: false });
    const revision = `${marker} ${directory?.mtimeMs}`;
    const hasNewRecords = revision !== this.#listed.revision;
    if (!hasNewRecords && !this.#isStepDue(stateDir, nowMs)) return;

    // These hold if the step fails.
    this.#step = { ...this.#step, atMs: nowMs, intervalMs: STEP_MS.quiet };
    this.#watched = [];
    this.#pollMs = POLL_MS.swapping;
    if (hasNewRecords || nowMs - this.#listed.atMs >= LIST_MS) {
      this.#listed = { revision, atMs: nowMs };
      this.#slices = listSlices(stateDir);
    }
    if (this.#slices.some((slice) => swaps(slice) && isActive(slice))) await this.#runStep(config);
    else if (!this.#slices.some(swaps)) clearMarkerUnlessSwapping(config);
  }

  close(): void {
    this.#driver.close();
  }

  #rest(): void {
    this.#driver.close();
    this.#state = INITIAL_STATE;
    this.#pollMs = POLL_MS.unused;
  }

  #isStepDue(stateDir: string, nowMs: number): boolean {
    const { atMs, intervalMs, fruitless } = this.#step;
    if (fruitless >= EAGER_STEPS && nowMs - atMs < STEP_MS.waiting) return false;
    if (this.#watched.some(({ slice, changes }) => readSwapChanges(stateDir, slice) !== changes))
      return true;
    if (nowMs - atMs < intervalMs) return false;
    if (intervalMs !== STEP_MS.moving) this.#step = { ...this.#step, fruitless: 0 };
    return true;
  }

  async #runStep(config: Config): Promise<void> {
    const slices = this.#slices;
    const report = await this.#driver.read();
    this.#processes.update(new Set(report.readings.flatMap((gpu) => [...gpu.memoryByPid.keys()])));
    const keyOf = (pid: number): string | undefined => this.#processes.cachedSliceOf(pid)?.key;
    const step = planStep(config, slices, { report, keyOf }, this.#state);
    this.#state = step.plan.state;
    step.swappers.forEach(({ slice, usage }, at) => {
      const shouldKeepWaiting = step.plan.slices[at]?.shouldKeepWaiting ?? false;
      if (usage?.any.waiting) writeWaitSeen(config.stateDir, slice, shouldKeepWaiting);
    });
    if (step.hasChanges || this.#needsRepair) {
      const stored = storeStep(config, slices, step);
      this.#slices = stored ?? slices;
      this.#needsRepair &&= stored === undefined;
    }
    this.#schedule(step);
  }

  #schedule({ plan, swappers, hasChanges }: Step): void {
    this.#watched = swappers
      .filter(({ slice }) => slice.state !== "suspended" && hasShortAllowance(slice))
      .map(({ slice, usage }) => ({ slice, changes: usage?.changes }));
    const isWaiting = plan.slices.some(({ reason }) => reason !== undefined);
    const isResuming = swappers.some(({ slice }) => slice.swap.isResuming);
    const calmMs = isWaiting || isResuming ? STEP_MS.waiting : STEP_MS.quiet;
    const intervalMs = plan.isMoving || hasChanges ? STEP_MS.moving : calmMs;
    const fruitless = hasChanges ? 0 : this.#step.fruitless + 1;
    this.#step = { ...this.#step, intervalMs, fruitless };
    this.#pollMs =
      this.#watched.length > 0 ? POLL_MS.short : Math.min(POLL_MS.swapping, intervalMs);
  }
}

function hasShortAllowance(slice: Slice): boolean {
  return slice.gpus.some((grant) => allowanceOn(slice, grant) < (grant.memoryBytes ?? 0));
}
