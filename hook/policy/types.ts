// The plain data that the policy functions take and return.
import type { Settings, Sources } from "./request/request.js";
import type { Memory } from "./request/values.js";

export const MAX_SLICE_GPUS = 16;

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

/** What a slice may use of one GPU. Null means no limit. */
export type Grant = Gpu &
  Sources &
  Readonly<{ memoryBytes: number | null; computePercent: number | null; weight: number }>;

/** What admission needs to know of a slice. `gpus` is in the order seen inside the slice. */
export type Reservation = Readonly<{ name: string; gpus: readonly Grant[] }>;

/** The part of the configuration that decides what a slice gets. */
export type Policy = Readonly<{
  default: Settings;
  maximum: Settings;
  reservedMemory: Memory;
  overcommit: Readonly<{ memory: number; compute: number }>;
  readEnvironment: boolean;
  chargeManagedMemory: boolean;
}>;

export function describeGpu(gpu: Gpu): string {
  return `GPU ${gpu.index} (${gpu.uuid})`;
}
