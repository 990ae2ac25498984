// Turns a line that gpuslice-query printed into the driver's figures at one moment, or into an
// error. Nothing inside a slice can falsify these figures.
import { SliceError } from "../base/errors.js";
import type { HostGpu, Inventory } from "../policy/types.js";
import { SONAME } from "./nvml.js";
import { noMemorySize, refuseJetson } from "./platform.js";

const NVML_ERROR_NOT_SUPPORTED = 3;
const REMEDY = "check that nvidia-smi works on the host";

const COMPUTE_MODES = ["default", "exclusive", "prohibited", "exclusive"] as const;
export type ComputeMode = (typeof COMPUTE_MODES)[number];

/** Bytes by PID. It omits managed memory, and memory that only a descriptor holds. */
export type MemoryByPid = ReadonlyMap<number, number>;

export type GpuReading = Readonly<{
  gpu: HostGpu;
  usedBytes: number;
  freeBytes: number;
  /** Null where the card does not say. */
  utilizationPercent: number | null;
  computeMode: ComputeMode;
  memoryByPid: MemoryByPid;
  /** To each other GPU, by UUID, if the topology was asked for. Smaller is closer. */
  distances?: Readonly<Record<string, number>>;
}>;

export type DriverReport = Readonly<{
  inventory: Inventory;
  /** The GPUs that answered every call. */
  readings: readonly GpuReading[];
  /** Why the others are missing from `readings`. */
  failures: readonly string[];
}>;

// What native/query/report.c prints. It is built into this executable, so the two always agree.
type FailedCall = Readonly<{ function: string; status: number; reason: string }>;
type PrintedGpu = Readonly<{
  index: number;
  name?: string;
  card?: Omit<HostGpu, "index" | "name">;
  usedBytes?: number;
  freeBytes?: number;
  utilizationPercent?: number;
  computeMode?: number;
  compute?: readonly [pid: number, bytes: number][];
  graphics?: readonly [pid: number, bytes: number][];
  /** To the GPUs with a lower index. */
  distances?: readonly number[];
  error?: FailedCall;
}>;
type Printed =
  | Readonly<{ driverVersion: string; nvmlPath?: string; gpus: readonly PrintedGpu[] }>
  | Readonly<{ error: FailedCall }>
  | Readonly<{ loadError: string }>;

/** `line` includes its newline, without which the program ended before it had finished. */
export function parseReport(line: string): DriverReport {
  if (!line.endsWith("\n")) {
    throw new SliceError("HOST_FAULT", `the process that calls ${SONAME} crashed`, REMEDY);
  }
  const printed = JSON.parse(line) as Printed;
  if (!("gpus" in printed)) {
    refuseJetson();
    throw "error" in printed ? callError(printed.error) : loadError(printed.loadError);
  }

  const found = printed.gpus.map((one) => ({ one, gpu: hostGpuOf(one), error: errorOf(one) }));
  const gpus = found.flatMap(({ gpu }) => gpu ?? []);
  if (gpus.length === 0) {
    refuseJetson();
    const refusal = found.find(({ error }) => error?.code === "UNSUPPORTED_GPU")?.error;
    if (refusal) throw refusal;
  }
  const failuresOf = (some: typeof found): string[] =>
    some.flatMap(({ one, error }) => (error ? `GPU ${one.index}: ${error.problem}` : []));
  const { driverVersion, nvmlPath } = printed;
  return {
    inventory: { driverVersion, nvmlPath, gpus, failures: failuresOf(found.filter((f) => !f.gpu)) },
    readings: found.flatMap(({ one, gpu, error }) =>
      gpu && !error ? readingOf(gpu, one, printed.gpus) : [],
    ),
    failures: failuresOf(found),
  };
}

/** Fails unless at least one GPU answered. */
export function checkAnyGpuWorks({ readings, failures }: DriverReport): void {
  if (readings.length > 0) return;
  const problem = ["the driver has no working GPU", ...failures].join(", ");
  throw new SliceError("NO_GPU", problem, "see `nvidia-smi` and `dmesg`");
}

export function takesNewProcess({ computeMode, memoryByPid }: GpuReading): boolean {
  return computeMode === "default" || (computeMode === "exclusive" && memoryByPid.size === 0);
}

function hasNoMemorySize({ card, error }: PrintedGpu): boolean {
  if (card) return !card.isMig && card.totalBytes === 0;
  return (
    error?.function === "nvmlDeviceGetMemoryInfo_v2" && error.status === NVML_ERROR_NOT_SUPPORTED
  );
}

function hostGpuOf(one: PrintedGpu): HostGpu | undefined {
  const { index, name = "", card } = one;
  if (!card || hasNoMemorySize(one)) return undefined;
  const { uuid, totalBytes, usableBytes, minor, isMig } = card;
  return { uuid, index, totalBytes, usableBytes, name, minor, isMig };
}

function errorOf(one: PrintedGpu): SliceError | undefined {
  if (hasNoMemorySize(one)) return noMemorySize(one.name ?? "the GPU");
  return one.error && callError(one.error);
}

function readingOf(gpu: HostGpu, one: PrintedGpu, all: readonly PrintedGpu[]): GpuReading {
  const { usedBytes = 0, freeBytes = 0, compute = [], graphics = [] } = one;
  return {
    gpu,
    usedBytes,
    freeBytes,
    utilizationPercent: one.utilizationPercent ?? null,
    computeMode: COMPUTE_MODES[one.computeMode ?? 0] ?? "default",
    // A process that both computes and draws is on both lists, each time with all that it holds.
    memoryByPid: new Map([...compute, ...graphics]),
    ...(one.distances && { distances: distancesOf(one, all) }),
  };
}

function distancesOf(one: PrintedGpu, all: readonly PrintedGpu[]): Record<string, number> {
  const pairs = all.flatMap((other): [string, number][] => {
    const distance = one.distances?.[other.index] ?? other.distances?.[one.index];
    return other.card && distance !== undefined ? [[other.card.uuid, distance]] : [];
  });
  return Object.fromEntries(pairs);
}

function callError(call: FailedCall): SliceError {
  const problem = `the NVIDIA driver failed in ${call.function}: ${call.reason}`;
  return new SliceError("HOST_FAULT", problem, REMEDY);
}

function loadError(reason: string): SliceError {
  return new SliceError(
    "NO_GPU",
    `cannot load the NVIDIA driver's ${SONAME}: ${reason}`,
    "install the driver, or give the library's path as nvmlLibrary in gpuslice's configuration",
  );
}
