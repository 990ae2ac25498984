// GPUs and limiters on a virtual clock, which follow native/shm/swap.h under the residency policy.
import { GIB, MIB } from "../../../hook/base/units.js";
import type { Facts, Part, SliceFacts } from "../../../hook/policy/residency/facts.js";
import {
  INITIAL_STATE,
  planResidency,
  type SlicePlan,
} from "../../../hook/policy/residency/plan.js";

export const TICK_MS = 25;
export const TIMEOUT_MS = 30_000;
/** One object moves in a tick. */
export const OBJECT_BYTES = GIB / 2;
export const MS_PER_GIB = (TICK_MS * GIB) / OBJECT_BYTES;
export const UNMOVABLE_BYTES = 128 * MIB;

export type SliceOptions = Readonly<{ gib: number; gpus?: readonly string[]; rank?: number }>;

type Memory = { uuid: string; allowance: number; resident: number; swapped: number };

/** A program that allocates its whole limit, an object at a time, and then only computes. */
export class ModelSlice {
  hasWork = true;
  isFrozen = false;
  isSuspended = false;
  /** Changes what it reports. */
  lie: (facts: SliceFacts, nowMs: number) => SliceFacts = (facts) => facts;
  readonly limitBytes: number;
  readonly rank: number;
  readonly memory: Memory[];
  plan: SlicePlan | undefined;
  ranMs = 0;
  lastRanMs = 0;
  movedOutBytes = 0;
  keptWaitingMs = -Infinity;
  #activeMs = 0;
  #isWaiting = false;
  #isMovingOut = false;

  constructor(
    readonly key: string,
    { gib, gpus = ["a"], rank = 1 }: SliceOptions,
  ) {
    this.limitBytes = gib * GIB + UNMOVABLE_BYTES;
    this.rank = rank;
    this.memory = gpus.map((uuid) => ({ uuid, allowance: 0, resident: 0, swapped: 0 }));
  }

  get swappedBytes(): number {
    return this.memory.reduce((total, { swapped }) => total + swapped, 0);
  }

  facts(nowMs: number): SliceFacts {
    const parts = this.memory.map((memory): Part => ({
      uuid: memory.uuid,
      limitBytes: this.limitBytes,
      allowanceBytes: memory.allowance,
      heldBytes: memory.resident,
      residentBytes: memory.resident,
      unmovableBytes: Math.min(memory.resident, UNMOVABLE_BYTES),
      swappedBytes: memory.swapped,
      wantedBytes: this.#isWaiting ? this.#nextAllocation(memory) : 0,
    }));
    const { key, rank, isSuspended } = this;
    const honest = {
      ...{ key, name: key, rank, isSuspended, parts },
      isWaiting: this.#isWaiting,
      isMovingOut: this.#isMovingOut,
      hasProblem: false,
      activeMs: this.#activeMs,
      outMsPerGib: MS_PER_GIB,
      inMsPerGib: MS_PER_GIB,
    };
    return this.lie(honest, nowMs);
  }

  tick(nowMs: number): void {
    if (this.isFrozen) return;
    const fits = this.memory.every((each) => each.resident + each.swapped <= each.allowance);
    const canRun = fits && this.swappedBytes === 0 && !this.isSuspended;
    this.#isMovingOut = false;
    let isAllocating = false;
    let isBlocked = !canRun;
    for (const memory of this.memory) {
      const nextBytes = this.hasWork ? this.#nextAllocation(memory) : 0;
      isAllocating ||= nextBytes > 0;
      if (memory.resident > Math.max(memory.allowance, UNMOVABLE_BYTES)) {
        this.#move(memory, -OBJECT_BYTES);
      } else if (memory.swapped > 0) {
        const hasRoom = memory.resident + OBJECT_BYTES <= memory.allowance;
        if (hasRoom && (fits || this.#isWaiting)) this.#move(memory, OBJECT_BYTES);
      } else if (canRun && memory.resident + nextBytes <= memory.allowance) {
        memory.resident += nextBytes;
      } else isBlocked = true;
    }
    this.#isWaiting = this.hasWork && isBlocked;
    if (!this.hasWork || isBlocked) return;
    this.#activeMs = nowMs;
    if (isAllocating) return;
    this.ranMs += TICK_MS;
    this.lastRanMs = nowMs;
  }

  #nextAllocation({ resident, swapped }: Memory): number {
    if (resident === 0) return UNMOVABLE_BYTES;
    return Math.min(OBJECT_BYTES, this.limitBytes - resident - swapped);
  }

  #move(memory: Memory, inBytes: number): void {
    memory.resident += inBytes;
    memory.swapped -= inBytes;
    if (inBytes > 0) return;
    this.movedOutBytes -= inBytes;
    this.#isMovingOut = true;
  }
}

export class Model {
  nowMs = 0;
  idleAfterMs: number | undefined;
  unattributedBytes = 0;
  readonly slices: ModelSlice[] = [];
  #state = INITIAL_STATE;

  constructor(public poolBytes: number) {}

  add(options: SliceOptions): ModelSlice {
    const slice = new ModelSlice(`s${this.slices.length}`, options);
    this.slices.push(slice);
    return slice;
  }

  /** Adds a slice, lets it allocate, and leaves it idle. */
  addIdle(options: SliceOptions): ModelSlice {
    const slice = this.add(options);
    this.runUntil(() => slice.ranMs > 0);
    slice.hasWork = false;
    this.run(1000);
    return slice;
  }

  restartAgent(): void {
    this.#state = INITIAL_STATE;
  }

  run(ms: number, afterTick?: () => void): void {
    for (const endMs = this.nowMs + ms; this.nowMs < endMs;) {
      this.#tick();
      afterTick?.();
    }
  }

  /** Returns how long it took. */
  runUntil(isDone: () => boolean): number {
    const startMs = this.nowMs;
    while (!isDone()) {
      if (this.nowMs - startMs > 120_000) throw new Error("it never happened");
      this.#tick();
    }
    return this.nowMs - startMs;
  }

  /** The most that the slices could put on the GPU now. */
  claimedBytes(uuid: string): number {
    return this.slices
      .flatMap(({ memory }) => memory.filter((each) => each.uuid === uuid))
      .reduce((total, { allowance, resident }) => total + Math.max(allowance, resident), 0);
  }

  #tick(): void {
    const nowMs = (this.nowMs += TICK_MS);
    const { poolBytes, unattributedBytes, idleAfterMs } = this;
    const facts: Facts = {
      gpus: ["a", "b", "c"].map((uuid) => ({ uuid, poolBytes, unattributedBytes })),
      slices: this.slices.map((slice) => slice.facts(nowMs)),
      ...{ nowMs, idleAfterMs, timeoutMs: TIMEOUT_MS },
    };
    const plan = planResidency(facts, this.#state);
    this.#state = plan.state;
    this.slices.forEach((slice, at) => {
      // A limiter may act on the old allowance just before it hears of the new one.
      slice.tick(nowMs);
      slice.plan = plan.slices[at];
      if (slice.plan?.shouldKeepWaiting) slice.keptWaitingMs = nowMs;
      for (const memory of slice.memory)
        memory.allowance = slice.plan?.allowances[memory.uuid] ?? 0;
    });
  }
}
