// The layout of native/shm/region.h and swap.h: sizes, and the offsets of the fields that the host uses.

export const REGION = {
  limitsMagic: 0x4c555047,
  usageMagic: 0x55555047,
  version: 1,
  maxSlots: 1024,
  maxShares: 32768,
  managedIsFree: 1,
  waiting: 2,
  hasPriority: 4,
  swaps: 8,
  suspended: 16,
  kindCompute: 1,
  kindGraphics: 2,
  failingPause: 1,
  failingTimeslice: 2,
  failingCounters: 4,
  failingGpuBusy: 8,
  failingPending: 16,
  failingYield: 32,
  failingPutPointers: 64,
  failingWatch: 128,
  shareHeld: 2,
  shareHolderShift: 8,
  staleNs: 3e9,
} as const;

export const LIMITS = {
  size: 1088,
  magic: 0,
  version: 4,
  gpuCount: 8,
  flags: 12,
  frameUs: 16,
  sliceKey: 20,
  priority: 24,
  swapTimeoutMs: 28,
  hostAllowanceBytes: 32,
  waitUntilNs: 56,
  gpus: 64,
} as const;

export const GPU_LIMITS = {
  size: 64,
  uuid: 0,
  memoryBytes: 16,
  capPpm: 24,
  windowStartPpm: 28,
  quantumUs: 32,
  allowanceBytes: 40,
} as const;

export const USAGE = {
  size: 4096 + (2 << 20),
  magic: 0,
  version: 4,
  slotCount: 8,
  shareCount: 12,
  slotsUsed: 16,
  sharesUsed: 20,
  fault: 24,
  faultNs: 40,
  activeNs: 48,
  gpus: 2048,
  slots: 4096,
  shares: 4096 + (1 << 20),
} as const;

export const GPU_USAGE = {
  size: 128,
  peakBytes: 0,
  refusals: 8,
  lastRefusedBytes: 16,
  busyNs: 24,
  throttledNs: 32,
  yieldedNs: 120,
} as const;

export const SLOT = { size: 1024, taken: 0, pid: 4, pidNs: 8, gpus: 128 } as const;

export const SLOT_GPU = {
  size: 56,
  usedBytes: 0,
  managedBytes: 8,
  measuredNs: 24,
  utilizationPpm: 32,
  kinds: 36,
  failing: 54,
} as const;

export const SHARE = { size: 32, state: 0, owner: 4, gpu: 6, identity: 8, bytes: 16 } as const;

export const SWAP = {
  magic: 0x53555047,
  version: 1,
  paused: 1,
  waiting: 2,
  movingOut: 4,
  movingIn: 8,
  fromHost: 16,
} as const;

/** It starts at USAGE.size in the usage file of a swapping slice. */
export const SWAP_USAGE = {
  size: 4096 + 640 * REGION.maxSlots,
  magic: 0,
  version: 4,
  changes: 8,
  keepWaitingNs: 16,
  waitedNs: 24,
  out: 40,
  in: 64,
  agentSeenNs: 88,
  slots: 4096,
} as const;

export const SWAP_TOTALS = { size: 24, moves: 0, bytes: 8, ns: 16 } as const;

export const SWAP_SLOT = {
  size: 640,
  state: 0,
  problem: 4,
  waitingSinceNs: 8,
  hostBytes: 16,
  gpus: 128,
} as const;

export const SWAP_SLOT_GPU = {
  size: 32,
  residentBytes: 0,
  unmovableBytes: 8,
  swappedBytes: 16,
  wantedBytes: 24,
} as const;

/** The host-wide file has one page, for the futexes of native/shm/wakes.h. */
export const PRESENCE_BYTES = 4096;
