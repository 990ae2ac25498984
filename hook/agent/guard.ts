// Enforces memory limits on programs that bypass the limiter, using the driver's per-process
// counts. Each check first screens the slices with a cached map of PIDs to slices. A slice that
// seems to be over its limit is checked again with fresh data before any process is killed.
import type { GpuReading, MemoryByPid } from "../gpu/report.js";
import { killProcess } from "../linux/kill.js";
import { namesOf, type ProcessId } from "../linux/processes.js";
import type { Config } from "../policy/config.js";
import { TOLERANCE_BYTES } from "../policy/memory-tolerance.js";
import type { HostGpu } from "../policy/types.js";
import { readStatus } from "../slices/status.js";
import type { Slice } from "../store/records.js";
import { readUsage } from "../store/usage-file.js";
import { EnforcedLimit } from "./enforced-limit.js";
import { provenUsageBytes, chooseOffenders, sumOf } from "./guard-decision.js";
import { hasDriverOpen, ProcessTable } from "./process-table.js";

export const CHECK_INTERVAL_MS = 500;

/** The driver's figures are not read atomically, so a single check can be wrong. */
const CHECKS_BEFORE_ACTING = 3;
const CHECKS_PER_RELOAD = 20;

export type Action = Readonly<{
  action: "kill" | "warn";
  slice: Slice;
  gpu: HostGpu;
  limitBytes: number;
  heldBytes: number;
  offender: Readonly<{ pid: number; name: string; heldBytes: number; chargedBytes: number }>;
}>;

export type GuardListener = Readonly<{
  onAction: (action: Action) => void;
  onFailure: (gpu: HostGpu, error: unknown) => void;
}>;

/** What the guard remembers between checks about one slice on one GPU. */
type GuardState = {
  readonly limit: EnforcedLimit;
  checksOver: number;
  lastWithinLimit: MemoryByPid;
  /** Processes that were killed and have not exited yet, or that were already reported. */
  readonly handledPids: Set<number>;
};

/** One check's reading of a GPU: all its processes, and those of the slice with this key. */
type Sample = Readonly<{
  gpu: HostGpu;
  gpuUsedBytes: number;
  all: MemoryByPid;
  key: string;
  own: MemoryByPid;
  state: GuardState;
}>;

export class Guard {
  readonly #config: Config;
  readonly #listener: GuardListener;
  readonly #processes: ProcessTable;
  #states = new Map<string, GuardState>();
  #checks = 0;

  constructor(config: Config, listener: GuardListener) {
    this.#config = config;
    this.#listener = listener;
    this.#processes = new ProcessTable(config.stateDir);
  }

  /** Give it new readings every CHECK_INTERVAL_MS. A failure on one GPU does not affect the others. */
  check(readings: readonly GpuReading[]): void {
    if (this.#checks++ % CHECKS_PER_RELOAD === 0) this.#processes.reload();
    const suspected = this.#takeSamples(readings).filter((sample) => this.#seemsOver(sample));
    if (suspected.length > 0) this.#processes.reload();
    for (const sample of suspected) {
      try {
        this.#confirmAndAct(sample);
      } catch (error) {
        this.#listener.onFailure(sample.gpu, error);
      }
    }
  }

  #takeSamples(readings: readonly GpuReading[]): Sample[] {
    this.#processes.update(new Set(readings.flatMap(({ memoryByPid }) => [...memoryByPid.keys()])));

    const states = new Map<string, GuardState>();
    const samples = readings.flatMap(({ gpu, usedBytes: gpuUsedBytes, memoryByPid: all }) =>
      [...this.#bySlice(all)].map(([key, own]): Sample => {
        const state = this.#states.get(key + gpu.uuid) ?? newGuardState();
        states.set(key + gpu.uuid, state);
        for (const pid of state.handledPids) if (!own.has(pid)) state.handledPids.delete(pid);
        return { gpu, gpuUsedBytes, all, key, own, state };
      }),
    );
    this.#states = states;
    return samples;
  }

  #bySlice(all: MemoryByPid): Map<string, MemoryByPid> {
    const groups = new Map<string, Map<number, number>>();
    for (const [pid, bytes] of all) {
      const key = this.#processes.cachedSliceOf(pid)?.key;
      if (key) groups.set(key, (groups.get(key) ?? new Map<number, number>()).set(pid, bytes));
    }
    return groups;
  }

  #seemsOver(sample: Sample): boolean {
    const { own, state } = sample;
    if (sumOf(own) > this.#limitOf(sample) + TOLERANCE_BYTES) return true;
    state.checksOver = 0;
    state.lastWithinLimit = own;
    state.handledPids.clear();
    return false;
  }

  #limitOf({ gpu, key, own, state }: Sample): number {
    const slice = this.#processes.slice(key);
    if (!slice) return Infinity;
    const position = positionOf(gpu, slice);
    if (position < 0) return 0; // the limiter refuses all memory on a GPU that is not the slice's
    return state.limit.update(this.#config.stateDir, slice, position, sumOf(own)) ?? Infinity;
  }

  #confirmAndAct(sample: Sample): void {
    const { gpu, gpuUsedBytes, all, key, state } = sample;
    const slice = this.#processes.slice(key);
    if (!slice) return;
    const members = [...sample.own.keys()]
      .filter((pid) => !state.handledPids.has(pid))
      .flatMap((pid) => this.#processes.confirm(pid, slice) ?? [])
      .filter(({ pid }) => hasDriverOpen(pid));
    const own = new Map(members.map(({ pid }) => [pid, all.get(pid) ?? 0]));
    const usage = readUsage(this.#config.stateDir, slice)?.gpus[positionOf(gpu, slice)];
    const heldBytes = provenUsageBytes({
      own,
      all,
      gpuUsedBytes,
      importedBytes: usage?.importedBytes ?? 0,
    });
    const limitBytes = this.#limitOf(sample);
    state.checksOver = heldBytes > limitBytes + TOLERANCE_BYTES ? state.checksOver + 1 : 0;
    if (state.checksOver < CHECKS_BEFORE_ACTING) return;
    state.checksOver = 0;
    this.#act({ ...sample, own }, members, { slice, gpu, limitBytes, heldBytes });
  }

  #act(
    { own, state }: Sample,
    members: readonly ProcessId[],
    breach: Omit<Action, "action" | "offender">,
  ): void {
    const { slice, gpu, limitBytes, heldBytes } = breach;
    const action = this.#config.guard === "kill" ? "kill" : "warn";
    const charges = readStatus(this.#config.stateDir, [slice])[0]?.gpus[positionOf(gpu, slice)];
    const candidates = members.map((member) => ({
      ...member,
      bytes: own.get(member.pid) ?? 0,
      earlierBytes: state.lastWithinLimit.get(member.pid) ?? 0,
      chargedBytes: charges?.processes.find((one) => one.hostPid === member.pid)?.usedBytes ?? 0,
    }));
    for (const offender of chooseOffenders(candidates, heldBytes - limitBytes - TOLERANCE_BYTES)) {
      const { pid, bytes, chargedBytes } = offender;
      const name = namesOf(pid)?.name ?? "";
      if (action === "kill" && !killProcess(offender)) continue;
      state.handledPids.add(pid);
      this.#listener.onAction({
        ...breach,
        action,
        offender: { pid, name, heldBytes: bytes, chargedBytes },
      });
    }
  }
}

function newGuardState(): GuardState {
  return {
    limit: new EnforcedLimit(),
    checksOver: 0,
    lastWithinLimit: new Map(),
    handledPids: new Set(),
  };
}

/** The GPU's position in the slice's own list, or -1. */
function positionOf(gpu: HostGpu, slice: Slice): number {
  return slice.gpus.findIndex(({ uuid }) => uuid === gpu.uuid);
}
