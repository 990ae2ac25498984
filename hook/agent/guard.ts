// Holds each slice to its memory limit by the driver's own figures, for programs that go round
// the limiter. A remembered picture raises a suspicion; only a fresh one can confirm it.
import type { GpuMonitor, MemoryByPid } from "../gpu/monitor.js";
import { namesOf, type ProcessId } from "../linux/processes.js";
import type { Config } from "../policy/config.js";
import type { HostGpu } from "../policy/types.js";
import { readStatus } from "../slices/status.js";
import type { Slice } from "../store/records.js";
import { readUsage } from "../store/usage-file.js";
import { Ceiling } from "./enforced-limit.js";
import { certainBytes, chooseOffenders, sumOf, TOLERANCE_BYTES } from "./guard-decision.js";
import { hasDriverOpen, killProcess } from "./kill.js";
import { Roster } from "./process-table.js";

export const ROUND_MS = 500;

/** The figures are not read at one instant, so one round proves nothing. */
const ROUNDS_TO_ACT = 3;
const ROUNDS_PER_RELOAD = 20;

export type Action = Readonly<{
  action: "kill" | "warn";
  slice: Slice;
  gpu: HostGpu;
  limitBytes: number;
  heldBytes: number;
  offender: Readonly<{ pid: number; name: string; heldBytes: number; chargedBytes: number }>;
}>;

export type Listener = Readonly<{
  onAction: (action: Action) => void;
  onFailure: (gpu: HostGpu, error: unknown) => void;
}>;

/** What is known of one slice on one GPU. */
type Watch = {
  readonly ceiling: Ceiling;
  roundsOver: number;
  lastWithinLimit: MemoryByPid;
  /** Killed and still ending, or already warned of. */
  readonly dealtWith: Set<number>;
};

type Sighting = Readonly<{
  gpu: HostGpu;
  all: MemoryByPid;
  key: string;
  own: MemoryByPid;
  watch: Watch;
}>;

export class Guard {
  readonly #config: Config;
  readonly #cards: GpuMonitor;
  readonly #listener: Listener;
  readonly #roster: Roster;
  #watches = new Map<string, Watch>();
  #rounds = 0;

  constructor(config: Config, cards: GpuMonitor, listener: Listener) {
    this.#config = config;
    this.#cards = cards;
    this.#listener = listener;
    this.#roster = new Roster(config.stateDir);
  }

  /** Call it every ROUND_MS. A GPU that fails leaves the others guarded. */
  round(): void {
    if (this.#rounds++ % ROUNDS_PER_RELOAD === 0) this.#roster.reload();
    const suspected = this.#sight().filter((sighting) => this.#seemsOver(sighting));
    if (suspected.length > 0) this.#roster.reload();
    for (const sighting of suspected) this.#on(sighting.gpu, () => this.#examine(sighting));
  }

  #sight(): Sighting[] {
    const readings = this.#cards.sliceable.flatMap(
      (gpu) => this.#on(gpu, () => ({ gpu, all: this.#cards.memoryByPid(gpu) })) ?? [],
    );
    this.#roster.follow(new Set(readings.flatMap(({ all }) => [...all.keys()])));

    const watches = new Map<string, Watch>();
    const sightings = readings.flatMap(({ gpu, all }) =>
      [...this.#bySlice(all)].map(([key, own]): Sighting => {
        const watch = this.#watches.get(key + gpu.uuid) ?? newWatch();
        watches.set(key + gpu.uuid, watch);
        for (const pid of watch.dealtWith) if (!own.has(pid)) watch.dealtWith.delete(pid);
        return { gpu, all, key, own, watch };
      }),
    );
    this.#watches = watches;
    return sightings;
  }

  #bySlice(all: MemoryByPid): Map<string, MemoryByPid> {
    const groups = new Map<string, Map<number, number>>();
    for (const [pid, bytes] of all) {
      const key = this.#roster.rememberedSliceOf(pid)?.key;
      if (key) groups.set(key, (groups.get(key) ?? new Map<number, number>()).set(pid, bytes));
    }
    return groups;
  }

  #seemsOver(sighting: Sighting): boolean {
    const { own, watch } = sighting;
    if (sumOf(own) > this.#ceilingOf(sighting) + TOLERANCE_BYTES) return true;
    watch.roundsOver = 0;
    watch.lastWithinLimit = own;
    watch.dealtWith.clear();
    return false;
  }

  #ceilingOf({ gpu, key, own, watch }: Sighting): number {
    const slice = this.#roster.slice(key);
    if (!slice) return Infinity;
    const place = placeOf(gpu, slice);
    if (place < 0) return 0; // the limiter refuses all memory on a GPU that is not the slice's
    return watch.ceiling.follow(this.#config.stateDir, slice, place, sumOf(own)) ?? Infinity;
  }

  #examine(sighting: Sighting): void {
    const { gpu, all, key, watch } = sighting;
    const slice = this.#roster.slice(key);
    if (!slice) return;
    const members = [...sighting.own.keys()]
      .filter((pid) => !watch.dealtWith.has(pid))
      .flatMap((pid) => this.#roster.confirm(pid, slice) ?? [])
      .filter(({ pid }) => hasDriverOpen(pid));
    const own = new Map(members.map(({ pid }) => [pid, all.get(pid) ?? 0]));
    const usage = readUsage(this.#config.stateDir, slice)?.gpus[placeOf(gpu, slice)];
    const heldBytes = certainBytes({
      own,
      all,
      cardUsedBytes: this.#cards.memory(gpu).usedBytes,
      importedBytes: usage?.importedBytes ?? 0,
    });
    const limitBytes = this.#ceilingOf(sighting);
    watch.roundsOver = heldBytes > limitBytes + TOLERANCE_BYTES ? watch.roundsOver + 1 : 0;
    if (watch.roundsOver < ROUNDS_TO_ACT) return;
    watch.roundsOver = 0;
    this.#act({ ...sighting, own }, members, { slice, gpu, limitBytes, heldBytes });
  }

  #act(
    { own, watch }: Sighting,
    members: readonly ProcessId[],
    breach: Omit<Action, "action" | "offender">,
  ): void {
    const { slice, gpu, limitBytes, heldBytes } = breach;
    const action = this.#config.guard === "kill" ? "kill" : "warn";
    const charges = readStatus(this.#config.stateDir, [slice])[0]?.gpus[placeOf(gpu, slice)];
    const suspects = members.map((member) => ({
      ...member,
      bytes: own.get(member.pid) ?? 0,
      earlierBytes: watch.lastWithinLimit.get(member.pid) ?? 0,
      chargedBytes: charges?.processes.find((one) => one.hostPid === member.pid)?.usedBytes ?? 0,
    }));
    for (const offender of chooseOffenders(suspects, heldBytes - limitBytes - TOLERANCE_BYTES)) {
      const { pid, bytes, chargedBytes } = offender;
      const name = namesOf(pid)?.name ?? "";
      if (action === "kill" && !killProcess(offender)) continue;
      watch.dealtWith.add(pid);
      this.#listener.onAction({
        ...breach,
        action,
        offender: { pid, name, heldBytes: bytes, chargedBytes },
      });
    }
  }

  #on<T>(gpu: HostGpu, step: () => T): T | undefined {
    try {
      return step();
    } catch (error) {
      this.#listener.onFailure(gpu, error);
      return undefined;
    }
  }
}

function newWatch(): Watch {
  return {
    ceiling: new Ceiling(),
    roundsOver: 0,
    lastWithinLimit: new Map(),
    dealtWith: new Set(),
  };
}

function placeOf(gpu: HostGpu, slice: Slice): number {
  return slice.gpus.findIndex(({ uuid }) => uuid === gpu.uuid);
}
