// What the residency policy is told about the swapping slices and their GPUs. Sizes are in bytes.

/** One GPU of one swapping slice. */
export type Part = Readonly<{
  uuid: string;
  limitBytes: number;
  allowanceBytes: number;
  /** The driver's count for the slice's processes. */
  heldBytes: number;
  /** These four are self-reported, and so untrusted. */
  residentBytes: number;
  unmovableBytes: number;
  swappedBytes: number;
  wantedBytes: number;
}>;

export type SliceFacts = Readonly<{
  key: string;
  name: string;
  /** Of its priority class. A higher rank goes first. */
  rank: number;
  isSuspended: boolean;
  parts: readonly Part[];
  /** The rest are self-reported, and so untrusted. */
  isWaiting: boolean;
  isMovingOut: boolean;
  hasProblem: boolean;
  /** When it last had GPU work, or else when it started. */
  activeMs: number;
  /** The time that its moves have taken, or undefined before the first. */
  outMsPerGib: number | undefined;
  inMsPerGib: number | undefined;
}>;

export type GpuFacts = Readonly<{
  uuid: string;
  /** Usable memory, less `reservedMemory`, the reservations, contexts' overhead and use outside any limit. */
  poolBytes: number;
  /** Used memory that the driver attributes to no process, such as that of one which is exiting. */
  unattributedBytes: number;
}>;

export type Facts = Readonly<{
  /** Every GPU that one of `slices` has. */
  gpus: readonly GpuFacts[];
  slices: readonly SliceFacts[];
  /** On a clock that never goes back, as `activeMs` is. */
  nowMs: number;
  timeoutMs: number;
  idleAfterMs?: number | undefined;
}>;

/** The allowance with which the slice can run. */
export function neededBytes(part: Part): number {
  return Math.min(part.limitBytes, part.residentBytes + part.swappedBytes + part.wantedBytes);
}

export function hasEnoughAllowance({ parts }: Pick<SliceFacts, "parts">): boolean {
  return parts.every((part) => part.allowanceBytes >= neededBytes(part));
}

export function isWhollyResident({ parts }: Pick<SliceFacts, "parts">): boolean {
  return parts.every(({ swappedBytes }) => swappedBytes === 0);
}

export function shareGpu(
  one: Pick<SliceFacts, "parts">,
  other: Pick<SliceFacts, "parts">,
): boolean {
  return one.parts.some(({ uuid }) => other.parts.some((part) => part.uuid === uuid));
}
