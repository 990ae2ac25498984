// Turns a request into figures for each GPU, under the host's policy.
import { SliceError } from "../base/errors.js";
import { agree, type Request, type Setting, type Settings, SETTINGS } from "./request/request.js";
import { DEFAULT_WEIGHT, MAX_SLICE_GPUS, type Memory } from "./request/values.js";
import { formatPercent, GIB, MIB, sameUnitFor } from "../base/units.js";
import { describeGpu, type Gpu, type Grant, type Policy } from "./types.js";

/** The memory of a GPU that slices may reserve. A percentage in a request refers to this. */
export function capacityBytes(gpu: Gpu, policy: Policy): number {
  return Math.max(0, gpu.usableBytes - toBytes(policy.reservedMemory, gpu.usableBytes));
}

/** `swap.hostMemory` on a host with this much RAM. */
export function swapCapacityBytes(policy: Policy, hostRamBytes: number): number {
  return toBytes(policy.swap.hostMemory, hostRamBytes);
}

export function planGrants(request: Request, gpus: readonly Gpu[], policy: Policy): Grant[] {
  if (gpus.length > MAX_SLICE_GPUS) {
    const problem = `a slice can span ${MAX_SLICE_GPUS} GPUs, and this one has ${gpus.length}`;
    throw new SliceError("BAD_REQUEST", problem, "give it fewer");
  }
  checkNamedGpus(request, gpus);
  return gpus.map((gpu, position) =>
    apply(
      { ...policy.default, ...settingsFor(request, gpu, position) },
      maximumGrant(gpu, policy),
      policy,
    ),
  );
}

/** The settings whose limit `update` can remove. A weight is not a limit. */
export type Liftable = Exclude<Setting, "weight">;

/** Changes what the request mentions, and raises the `lifted` settings to the host's maximum. */
export function changeGrants<Held extends Grant>(
  grants: readonly Held[],
  request: Request,
  lifted: readonly Liftable[],
  policy: Policy,
): Held[] {
  checkNamedGpus(request, grants);
  return grants.map((grant, position) => {
    const maximum = maximumGrant(grant, policy);
    const base = {
      ...grant,
      ...(lifted.includes("memory") && {
        memoryBytes: maximum.memoryBytes,
        memorySource: "--memory",
      }),
      ...(lifted.includes("compute") && {
        computePercent: maximum.computePercent,
        computeSource: "--compute",
      }),
    };
    return apply(settingsFor(request, grant, position), base, policy);
  });
}

/** What a slice gets on this GPU when neither it nor the default says anything. */
function maximumGrant(gpu: Gpu, policy: Policy): Grant {
  const { uuid, index, totalBytes, usableBytes } = gpu;
  const {
    memory,
    compute,
    weight = DEFAULT_WEIGHT,
    memorySource,
    computeSource,
    weightSource,
  } = policy.maximum;
  const capacity = capacityBytes(gpu, policy);
  return {
    ...{ uuid, index, totalBytes, usableBytes },
    memoryBytes: memory ? Math.min(toBytes(memory, capacity), capacity) : null,
    computePercent: compute && compute.percent < 100 ? compute.percent : null,
    weight: Math.min(weight, DEFAULT_WEIGHT),
    ...{
      memorySource,
      computeSource,
      weightSource: weight < DEFAULT_WEIGHT ? weightSource : undefined,
    },
  };
}

function apply<Held extends Grant>(settings: Settings, base: Held, policy: Policy): Held {
  const { memory, compute, weight } = settings;
  const maximum = maximumGrant(base, policy);
  // A limit that `update --keep` has lifted has a source and no value.
  let grant = {
    ...base,
    memorySource: settings.memorySource ?? base.memorySource,
    computeSource: settings.computeSource ?? base.computeSource,
  };
  if (memory) {
    const memoryBytes = memoryOn(base, memory, policy);
    checkMaximum(
      "memory",
      memoryBytes,
      maximum.memoryBytes,
      sameUnitFor([memoryBytes, maximum.memoryBytes ?? 0]),
    );
    grant = { ...grant, memoryBytes };
  }
  if (compute) {
    checkMaximum("compute", compute.percent, maximum.computePercent, formatPercent);
    // A cap of 100% limits nothing, so it is stored as no cap and reserves no GPU time.
    grant = {
      ...grant,
      computePercent: compute.percent < 100 ? compute.percent : null,
    };
  }
  if (weight !== undefined) {
    checkMaximum("weight", weight, policy.maximum.weight ?? null, String);
    grant = { ...grant, weight, weightSource: settings.weightSource };
  }
  return grant;
}

function checkMaximum(
  setting: Setting,
  wanted: number,
  maximum: number | null,
  format: (value: number) => string,
): void {
  if (maximum === null || wanted <= maximum) return;
  throw new SliceError(
    "OVER_CAPACITY",
    `${setting} ${format(wanted)} is over this host's maximum of ${format(maximum)}`,
    `request less, or ask the administrator to raise maximum.${setting} in gpuslice's configuration`,
  );
}

function memoryOn(gpu: Gpu, memory: Memory, policy: Policy): number {
  const capacity = capacityBytes(gpu, policy);
  const wanted = toBytes(memory, capacity);
  // An H100 is sold as 80 GB, reports 81,559 MiB and can use 81,079. Each means all of it.
  const isWithinNominal = wanted <= Math.ceil(gpu.totalBytes / GIB) * GIB;
  const bytes = isWithinNominal ? Math.min(wanted, gpu.usableBytes) : wanted;
  if (bytes > capacity) {
    const size = sameUnitFor([wanted, capacity]);
    const has = `${describeGpu(gpu)} has ${size(capacity)} for slices`;
    const problem = `cannot reserve ${size(wanted)}: ${has}`;
    throw new SliceError("OVER_CAPACITY", problem, "request less, or 100% for all of it");
  }
  if (bytes < MIB) {
    const problem = `the memory requested comes to less than 1 MiB of ${describeGpu(gpu)}`;
    throw new SliceError("BAD_REQUEST", problem, "request more");
  }
  return bytes;
}

/** Shares round down, so that those which add up to 100% always fit. */
export function toBytes(memory: Memory, wholeBytes: number): number {
  if ("bytes" in memory) return memory.bytes;
  if (memory.percent === 100) return wholeBytes;
  return Math.floor((wholeBytes * memory.percent) / 100 / MIB) * MIB;
}

function settingsFor(request: Request, gpu: Gpu, position: number): Settings {
  const { gpus = {}, ...common } = request;
  const [byIndex = {}, byUuid = {}] = [gpus[position], gpus[gpu.uuid]];
  const clash = SETTINGS.find((key) => byIndex[key] && byUuid[key] && !agree(byIndex, byUuid, key));
  if (clash) {
    const problem = `${position} and ${gpu.uuid} are the same GPU, and their ${clash} settings differ`;
    throw new SliceError("BAD_REQUEST", problem, "give only one");
  }
  return { ...common, ...byIndex, ...byUuid };
}

function checkNamedGpus(request: Request, gpus: readonly Gpu[]): void {
  const names = gpus.flatMap(({ uuid }, position) => [String(position), uuid]);
  const unknown = Object.keys(request.gpus ?? {}).find((name) => !names.includes(name));
  if (unknown === undefined) return;
  throw new SliceError(
    "BAD_REQUEST",
    `the request names GPU ${unknown}, which the slice does not have`,
    `its own are ${gpus.map(({ uuid }, position) => `${position} (${uuid})`).join(", ")}`,
  );
}
