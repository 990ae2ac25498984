// Decides whether a slice fits beside the others.
import { SliceError } from "../base/errors.js";
import { escapeControls } from "../base/text.js";
import { formatBytes, formatPercent, roundPercent } from "../base/units.js";
import { capacityBytes } from "./grants.js";
import { describeGpu, type Gpu, type Grant, type Policy, type Reservation } from "./types.js";

export const MAX_SLICES = 4096;
const LISTED_HOLDERS = 10;

const RESOURCES = [
  { key: "memoryBytes", noun: "memory", format: formatBytes },
  { key: "computePercent", noun: "compute", format: formatPercent },
] as const;

type Resource = (typeof RESOURCES)[number];
export type Amounts = Readonly<Record<Resource["key"], number>>;

/** What may be reserved on a GPU in all (overcommit included), what is reserved, and the rest. */
export type Room = Readonly<{ offered: Amounts; reserved: Amounts; free: Amounts }>;

export function roomOn(gpu: Gpu, slices: readonly Reservation[], policy: Policy): Room {
  const grants = slices.flatMap(({ gpus }) => gpus.filter(({ uuid }) => uuid === gpu.uuid));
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

export function fits(grant: Grant, slices: readonly Reservation[], policy: Policy): boolean {
  const { free } = roomOn(grant, slices, policy);
  return (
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

export function checkAdmission(admission: Admission): void {
  const { wanted, held, others, policy } = admission;
  if (held === undefined && others.length >= MAX_SLICES) {
    const problem = `this host already has ${MAX_SLICES} slices, which is the most it can`;
    throw new SliceError("OVER_CAPACITY", problem, "stop one of them");
  }
  for (const [position, grant] of wanted.entries()) {
    const { free } = roomOn(grant, others, policy);
    const lacking = RESOURCES.find(
      ({ key }) => (grant[key] ?? 0) > Math.max(free[key], held?.[position]?.[key] ?? 0),
    );
    if (lacking) throw noRoom(grant, lacking, admission);
  }
}

function noRoom(grant: Grant, resource: Resource, admission: Admission): SliceError {
  const { key, noun, format } = resource;
  const { free, offered } = roomOn(grant, admission.others, admission.policy);
  const problem =
    `cannot reserve ${format(grant[key] ?? 0)} of ${noun} on ${describeGpu(grant)}: ` +
    `${format(free[key])} of ${format(offered[key])} is free` +
    listHolders(grant, resource, admission.others);
  return new SliceError(
    "OVER_CAPACITY",
    problem,
    `request less or stop one of those slices${listAlternatives(grant, admission)}`,
  );
}

function listHolders(gpu: Gpu, { key, format }: Resource, slices: readonly Reservation[]): string {
  const holders = slices
    .map(({ name, gpus }) => ({
      name,
      amount: gpus.find(({ uuid }) => uuid === gpu.uuid)?.[key] ?? 0,
    }))
    .filter(({ amount }) => amount > 0)
    .sort((a, b) => b.amount - a.amount)
    .map(({ name, amount }) => `${escapeControls(name)} holds ${format(amount)}`);
  const unlisted = holders.splice(LISTED_HOLDERS).length;
  if (unlisted > 0) holders.push(`${unlisted} more in \`gpuslice ps\``);
  return holders.length > 0 ? ` (${holders.join(", ")})` : "";
}

function listAlternatives(grant: Grant, admission: Admission): string {
  const { wanted, held, others, alternatives, policy } = admission;
  if (held) return ""; // a running slice cannot move
  const withRoom = alternatives
    .filter((gpu) => !wanted.some(({ uuid }) => uuid === gpu.uuid))
    .filter((gpu) => fits({ ...grant, ...gpu }, others, policy))
    .map((gpu) => {
      const { memoryBytes, computePercent } = roomOn(gpu, others, policy).free;
      return `GPU ${gpu.index} (${formatBytes(memoryBytes)} and ${computePercent}% free)`;
    });
  return withRoom.length > 0
    ? `, or use a GPU that has room: ${withRoom.join(", ")}`
    : " (no other GPU has room)";
}
