// The plain data that planning takes and gives.
import type { Settings } from "./request/request.js";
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

/** What a slice may use of one GPU. Null is no limit. */
export type Grant = Gpu &
  Readonly<{ memoryBytes: number | null; computePercent: number | null; weight: number }>;

/** A slice, as far as its neighbours are concerned. `gpus` is in the order seen inside. */
export type Tenant = Readonly<{ name: string; gpus: readonly Grant[] }>;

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
