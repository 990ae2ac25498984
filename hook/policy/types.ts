// The plain data that the policy functions take and return.
import type { Settings, Sources } from "./request/request.js";
import type { Priority, PrioritySetting, SliceSettings } from "./request/slice-settings.js";
import type { Memory } from "./request/values.js";
import type { WaitReason } from "./residency/wait-reason.js";

export type Gpu = Readonly<{
  uuid: string;
  /** As nvidia-smi numbers it on the host. */
  index: number;
  /** The nominal size, of which the driver keeps a part for itself. */
  totalBytes: number;
  usableBytes: number;
}>;

/** `minor` is the N of /dev/nvidiaN, which need not equal the index. */
export type HostGpu = Gpu & Readonly<{ name: string; minor: number; isMig: boolean }>;

/** The host's GPUs, as NVML reports them. */
export type Inventory = Readonly<{
  driverVersion: string;
  nvmlPath: string | undefined;
  gpus: readonly HostGpu[];
  /** Why GPUs that the driver counts are missing from `gpus`. One failed GPU affects no other. */
  failures: readonly string[];
}>;

/** What a slice may use of one GPU. Null means no limit. The priority is the same on all its GPUs. */
export type Grant = Gpu &
  Sources &
  PrioritySetting &
  Readonly<{ memoryBytes: number | null; computePercent: number | null; weight: number }>;

/** A GPU on which a slice could be placed now, with the driver's figures for it. */
export type Candidate = Gpu &
  Readonly<{
    /** Memory in use that no limit covers: outside any slice, or in one with no memory limit. */
    unreservedBytes: number;
    /** Of each swapping slice on it, by the slice's key. */
    unmovableBytes?: Readonly<Record<string, number>>;
    utilizationPercent: number;
    /** To the other GPUs, by UUID. Smaller is closer. */
    distances?: Readonly<Record<string, number>>;
  }>;

/** Whom a slice is charged to. `groups` has only those that have a quota. */
export type User = Readonly<{ user?: string | undefined; groups?: readonly string[] | undefined }>;

/** Times are in ISO 8601. */
export type Waiting = Readonly<{
  /** How many of the slice's `gpus` it wants. */
  count: number;
  reason: string;
  deadline?: string | undefined;
  /** When it first became the head of the queue. */
  headSince?: string | undefined;
  /** It has its reservation, and swapping slices have yet to move out of the way. */
  awaitsRoom?: boolean | undefined;
  /** They did not, so it is not admitted again before this time. */
  retryAt?: string | undefined;
}>;

/** A suspended slice is an active one whose processes may not run on a GPU until it is resumed. */
export type SliceState = "waiting" | "active" | "suspended";

/** What the host tells the limiter of a swapping slice. */
export type Swap = Readonly<{
  /** By UUID: how much of its memory may be on each GPU. Read it with `allowanceOn`. */
  allowances: Readonly<Record<string, number>>;
  /** How much host RAM its moves may hold. */
  hostAllowanceBytes: number;
  /** How long a process waits for room, with no word from the agent, before it runs from host RAM. */
  timeoutMs: number;
  /** These two are not for the limiter. Why it waits, as the agent last saw it. */
  reason?: WaitReason | undefined;
  /** From `gpuslice resume` until it is resident, it asks for room as if it had work. */
  isResuming?: boolean | undefined;
}>;

/**
 * What the policy needs to know of a slice. An active slice's `gpus` are in the order seen inside it.
 * A waiting slice's are those that it could get, and it has reserved none of them.
 */
export type Reservation = User &
  Readonly<{
    name: string;
    key?: string;
    engine?: string;
    state?: SliceState;
    gpus: readonly Grant[];
    waiting?: Waiting | undefined;
    /** Only for a swapping slice, which has its limits but reserves no memory on the card. */
    swap?: Swap | undefined;
  }>;

export type Quota = Readonly<{ memoryBytes?: number; slices?: number; priority?: Priority }>;

export type SwapPolicy = Readonly<{
  /** The most that the limits of all swapping slices add up to. A percentage is of the host's RAM. */
  hostMemory: Memory;
  /** A slice that has been idle for this long is moved out, even if nobody needs its room. */
  idleAfterMs?: number;
  /** How long to wait for a silent agent, for a move that makes no progress, and for room. */
  timeoutMs: number;
}>;

/** The part of the configuration that decides what a slice gets. */
export type Policy = Readonly<{
  default: Settings & SliceSettings;
  maximum: Settings & PrioritySetting;
  reservedMemory: Memory;
  overcommit: Readonly<{ memory: number; compute: number }>;
  placement: "pack" | "spread";
  /** By user name, "*" or "@GROUP". */
  quotas?: Readonly<Record<string, Quota>>;
  swap: SwapPolicy;
  readEnvironment: boolean;
  chargeManagedMemory: boolean;
}>;

export function describeGpu(gpu: Gpu): string {
  return `GPU ${gpu.index} (${gpu.uuid})`;
}

/** Whether it has been admitted. A suspended slice has, and keeps its limits and its quota. */
export function isActive({ state }: Reservation): boolean {
  return state !== "waiting";
}

/** What the slice has reserved. */
export function grantsOf<S extends Reservation>(slice: S): S["gpus"] {
  return isActive(slice) ? slice.gpus : [];
}

export function grantOn(slice: Reservation, { uuid }: Gpu): Grant | undefined {
  return grantsOf(slice).find((grant) => grant.uuid === uuid);
}

export function swaps<S extends Pick<Reservation, "swap">>(
  slice: S,
): slice is S & Readonly<{ swap: Swap }> {
  return slice.swap !== undefined;
}

/** Never above the limit, which may have been lowered since. 0 for a slice that does not swap there. */
export function allowanceOn(slice: Reservation, gpu: Gpu): number {
  return Math.min(slice.swap?.allowances[gpu.uuid] ?? 0, grantOn(slice, gpu)?.memoryBytes ?? 0);
}
