// Turns the records, the usage files and the driver's figures into the residency policy's input.
import { GIB } from "../../base/units.js";
import { capacityBytes } from "../../policy/grants.js";
import { priorityOf, rankOf } from "../../policy/priority.js";
import type { Facts, GpuFacts, Part, SliceFacts } from "../../policy/residency/facts.js";
import {
  allowanceOn,
  type Gpu,
  grantOn,
  isActive,
  type Policy,
  type Swap,
  swaps,
} from "../../policy/types.js";
import type { Slice } from "../../store/records.js";
import { readSwapUsage, type SwapTotals, type SwapUsage } from "../../store/swap-usage.js";
import type { Holdings } from "./holdings.js";

/** An admitted swapping slice, with what it reports. `usage` is undefined if its file is damaged. */
export type Swapper = Readonly<{
  slice: Slice & Readonly<{ swap: Swap }>;
  usage: SwapUsage | undefined;
}>;

const NO_USAGE = { residentBytes: 0, unmovableBytes: 0, swappedBytes: 0, wantedBytes: 0 };

export function readSwappers(stateDir: string, slices: readonly Slice[]): Swapper[] {
  return slices
    .filter(swaps)
    .filter(isActive)
    .map((slice) => ({ slice, usage: readSwapUsage(stateDir, slice) }));
}

/** What the reservations leave of a GPU for the swapping slices. */
export function unreservedBytesOn(gpu: Gpu, slices: readonly Slice[], policy: Policy): number {
  return slices
    .filter((slice) => !swaps(slice))
    .reduce(
      (left, slice) => left - (grantOn(slice, gpu)?.memoryBytes ?? 0),
      capacityBytes(gpu, policy),
    );
}

/** `holdings` is by UUID. On a GPU that is missing from it, the allowances cannot rise in sum. */
export function factsOf(
  policy: Policy,
  slices: readonly Slice[],
  swappers: readonly Swapper[],
  holdings: ReadonlyMap<string, Holdings>,
): Facts {
  const gpus = new Map(swappers.flatMap(({ slice }) => slice.gpus.map((gpu) => [gpu.uuid, gpu])));
  const nowMs = performance.now();
  const gpuFactsOf = (gpu: Gpu): GpuFacts => {
    const { uuid } = gpu;
    const known = holdings.get(uuid);
    const takenBytes = known ? known.outsideBytes + known.overheadBytes : 0;
    const poolBytes = unreservedBytesOn(gpu, slices, policy) - takenBytes;
    if (known) return { uuid, poolBytes, unattributedBytes: known.unattributedBytes };
    const allowedBytes = swappers.reduce((sum, { slice }) => sum + allowanceOn(slice, gpu), 0);
    return { uuid, poolBytes: Math.min(poolBytes, allowedBytes), unattributedBytes: 0 };
  };
  return {
    gpus: [...gpus.values()].map(gpuFactsOf),
    slices: swappers.map((swapper) => sliceFactsOf(swapper, holdings, nowMs)),
    nowMs,
    timeoutMs: policy.swap.timeoutMs,
    idleAfterMs: policy.swap.idleAfterMs,
  };
}

function sliceFactsOf(
  { slice, usage }: Swapper,
  holdings: ReadonlyMap<string, Holdings>,
  nowMs: number,
): SliceFacts {
  const parts = slice.gpus.map((grant, position): Part => {
    const reported = usage?.gpus[position] ?? NO_USAGE;
    return {
      ...reported,
      uuid: grant.uuid,
      limitBytes: grant.memoryBytes ?? 0,
      allowanceBytes: allowanceOn(slice, grant),
      heldBytes: holdings.get(grant.uuid)?.heldBytes.get(slice.key) ?? reported.residentBytes,
    };
  });
  const startedMs = Date.parse(slice.admittedAt ?? slice.createdAt);
  const idleMs = Date.now() - (usage?.activeNs ? usage.activeNs / 1e6 : startedMs);
  return {
    key: slice.key,
    name: slice.name,
    rank: rankOf(priorityOf(slice)),
    isSuspended: slice.state === "suspended",
    parts,
    isWaiting: usage?.any.waiting === true || slice.swap.isResuming === true,
    isMovingOut: usage?.any.movingOut === true,
    hasProblem: usage?.problem !== undefined,
    activeMs: usage?.any.movingIn ? nowMs : nowMs - idleMs,
    outMsPerGib: msPerGib(usage?.out),
    inMsPerGib: msPerGib(usage?.in),
  };
}

function msPerGib(totals: SwapTotals | undefined): number | undefined {
  return totals?.bytes && totals.seconds ? (totals.seconds * 1000 * GIB) / totals.bytes : undefined;
}
