// Decides whether a slice fits beside the others.
import { SliceError } from "../base/errors.js";
import { escapeControls } from "../base/text.js";
import { formatPercent, roundPercent, sameUnitFor } from "../base/units.js";
import { capacityBytes } from "./grants.js";
import { swapLoadOn } from "./swap-load.js";
import {
  describeGpu,
  type Gpu,
  type Grant,
  grantOn,
  type Policy,
  type Reservation,
  swaps,
} from "./types.js";

export const MAX_SLICES = 4096;
const LISTED_HOLDERS = 10;

const RESOURCES = [
  { key: "memoryBytes", noun: "memory" },
  { key: "computePercent", noun: "compute" },
] as const;

type Resource = (typeof RESOURCES)[number];
export type Amounts = Readonly<Record<Resource["key"], number>>;

/** What may be reserved on a GPU in all (overcommit included), what is reserved, and the rest. */
export type Room = Readonly<{ offered: Amounts; reserved: Amounts; free: Amounts }>;

/** What the slice has reserved on the GPU. A swapping slice reserves its cap, but no memory. */
export function reservedOn(slice: Reservation, gpu: Gpu): Grant | undefined {
  const grant = grantOn(slice, gpu);
  return grant && swaps(slice) ? withoutMemory(grant) : grant;
}

export function withoutMemory(grant: Grant): Grant {
  return { ...grant, memoryBytes: null };
}

export function roomOn(gpu: Gpu, slices: readonly Reservation[], policy: Policy): Room {
  const grants = slices.flatMap((slice) => reservedOn(slice, gpu) ?? []);
  const sum = (key: Resource["key"]): number =>
    grants.reduce((total, grant) => total + (grant[key] ?? 0), 0);
  const offered = {
    memoryBytes: Math.floor(capacityBytes(gpu, policy) * policy.overcommit.memory),
    computePercent: roundPercent(100 * policy.overcommit.compute),
  };
  const reserved = {
    memoryBytes: sum("memoryBytes"),
    computePercent: roundPercent(sum("computePercent")),
  };
  const free = {
    memoryBytes: Math.max(0, offered.memoryBytes - reserved.memoryBytes),
    computePercent: Math.max(0, roundPercent(offered.computePercent - reserved.computePercent)),
  };
  return { offered, reserved, free };
}

function fits(grant: Grant, slices: readonly Reservation[], policy: Policy): boolean {
  const { free } = roomOn(grant, slices, policy);
  const { neededBytes } = swapLoadOn(
    { ...grant, unreservedBytes: 0, utilizationPercent: 0 },
    slices,
  );
  return (
    (grant.memoryBytes ?? 0) <= Math.max(0, free.memoryBytes - neededBytes) &&
    (grant.memoryBytes ?? 0) <= capacityBytes(grant, policy) &&
    RESOURCES.every(({ key }) => (grant[key] ?? 0) <= free[key])
  );
}

export type Admission = Readonly<{
  wanted: readonly Grant[];
  /** What a running slice has now. Asking for no more than that always succeeds. */
  held?: readonly Grant[];
  others: readonly Reservation[];
  /** The GPUs that a refusal may suggest instead, if they have room. */
  alternatives: readonly Gpu[];
  policy: Policy;
}>;

export function checkSliceCount(slices: readonly Reservation[]): void {
  if (slices.length < MAX_SLICES) return;
  const problem = `this host already has ${MAX_SLICES} slices, which is the most it can`;
  throw new SliceError("OVER_CAPACITY", problem, "stop one of them");
}

export function checkAdmission(admission: Admission): void {
  const { wanted, held, others, policy } = admission;
  for (const [position, grant] of wanted.entries()) {
    const { free } = roomOn(grant, others, policy);
    const lacking = RESOURCES.find(
      ({ key }) => (grant[key] ?? 0) > Math.max(free[key], held?.[position]?.[key] ?? 0),
    );
    if (lacking) throw noRoom(grant, lacking, admission);
  }
}

function noRoom(grant: Grant, { key, noun }: Resource, admission: Admission): SliceError {
  const { others, policy } = admission;
  const { free, offered } = roomOn(grant, others, policy);
  const holders = others
    .map((slice) => ({ name: slice.name, amount: reservedOn(slice, grant)?.[key] ?? 0 }))
    .filter(({ amount }) => amount > 0)
    .sort((a, b) => b.amount - a.amount);
  const size = sameUnitFor([grant.memoryBytes ?? 0, free.memoryBytes, offered.memoryBytes]);
  const format = key === "memoryBytes" ? size : formatPercent;
  const problem =
    `cannot reserve ${format(grant[key] ?? 0)} of ${noun} on ${describeGpu(grant)}: ` +
    `${format(free[key])} of ${format(offered[key])} is free` +
    listHolders(
      holders.map(({ name, amount }) => `${escapeControls(name)} holds ${format(amount)}`),
    );
  const remedy = `request less or stop one of those slices${listAlternatives(grant, admission, size)}`;
  return new SliceError("OVER_CAPACITY", problem, remedy);
}

/** In parentheses, and cut if there are many. */
export function listHolders(holders: readonly string[]): string {
  const unlisted = holders.length - LISTED_HOLDERS;
  const listed = [
    ...holders.slice(0, LISTED_HOLDERS),
    ...(unlisted > 0 ? [`${unlisted} more in \`gpuslice ps\``] : []),
  ];
  return listed.length > 0 ? ` (${listed.join(", ")})` : "";
}

function listAlternatives(
  grant: Grant,
  admission: Admission,
  size: (bytes: number) => string,
): string {
  const { wanted, others, alternatives, policy } = admission;
  const rest = alternatives.filter(({ uuid }) => uuid !== grant.uuid);
  const withRoom = rest
    .filter((gpu) =>
      fits(wanted.find(({ uuid }) => uuid === gpu.uuid) ?? { ...grant, ...gpu }, others, policy),
    )
    .map((gpu) => {
      const { memoryBytes, computePercent } = roomOn(gpu, others, policy).free;
      return `GPU ${gpu.index} (${size(memoryBytes)} and ${computePercent}% free)`;
    });
  if (withRoom.length === 0) return rest.length > 0 ? " (no other GPU has room)" : "";
  return `, or use ${wanted.length > 1 ? "only GPUs that have" : "a GPU that has"} room: ${withRoom.join(", ")}`;
}
