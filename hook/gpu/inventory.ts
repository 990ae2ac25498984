// The host's GPUs, and which of them can be sliced.
import { dirname } from "node:path";
import { problemOf, SliceError } from "../base/errors.js";
import { describeGpu, type Gpu } from "../policy/types.js";
import { quote } from "../base/text.js";
import { loadedNvmlPath, Nvml, NVML_SUCCESS } from "./nvml.js";

const OLDEST_DRIVER = 535;

export type HostGpu = Gpu & Readonly<{ name: string; minor: number; isMig: boolean }>;

export type Inventory = Readonly<{
  driverVersion: string;
  nvmlPath: string | undefined;
  gpus: readonly HostGpu[];
  /** Why GPUs that the driver counts are missing from `gpus`. One lost card stops no other. */
  failures: readonly string[];
}>;

const MEMORY_V2 = {
  bytes: 40,
  version: 40 | (2 << 24),
  total: 8,
  reserved: 16,
  free: 24,
  used: 32,
};

export function readInventory(nvmlLibrary: string | undefined): Inventory {
  const nvml = new Nvml(nvmlLibrary);
  try {
    return inventoryOf(nvml);
  } finally {
    nvml.close();
  }
}

export function inventoryOf(nvml: Nvml): Inventory {
  const driverVersion = nvml.text("int nvmlSystemGetDriverVersion(void *, unsigned int)");
  const count = Number(nvml.integer("int nvmlDeviceGetCount_v2(void *)"));
  const gpus: HostGpu[] = [];
  const failures: string[] = [];
  for (let index = 0; index < count; index++) {
    try {
      gpus.push(readGpu(nvml, index));
    } catch (error) {
      failures.push(`GPU ${index}: ${problemOf(error)}`);
    }
  }
  return { driverVersion, nvmlPath: loadedNvmlPath(), gpus, failures };
}

export function deviceHandle(nvml: Nvml, index: number): bigint {
  return nvml.integer("int nvmlDeviceGetHandleByIndex_v2(unsigned int, void *)", index);
}

function readGpu(nvml: Nvml, index: number): HostGpu {
  const device = deviceHandle(nvml, index);
  const [current, pending] = [Buffer.alloc(4), Buffer.alloc(4)];
  const getMigMode = "int nvmlDeviceGetMigMode(size_t, void *, void *)";
  const isMig = nvml.status(getMigMode, device, current, pending) === NVML_SUCCESS && !!current[0];

  const { totalBytes, usableBytes } = readMemory(nvml, device, isMig);

  return {
    uuid: nvml.text("int nvmlDeviceGetUUID(size_t, void *, unsigned int)", device),
    index,
    totalBytes,
    usableBytes,
    name: nvml.text("int nvmlDeviceGetName(size_t, void *, unsigned int)", device),
    minor: Number(nvml.integer("int nvmlDeviceGetMinorNumber(size_t, void *)", device)),
    isMig,
  };
}

export type CardMemory = Readonly<
  Record<"totalBytes" | "usableBytes" | "usedBytes" | "freeBytes", number>
>;

export function readMemory(nvml: Nvml, device: bigint, isMig: boolean): CardMemory {
  const memory = Buffer.alloc(MEMORY_V2.bytes);
  memory.writeUInt32LE(MEMORY_V2.version);
  const getMemory = "int nvmlDeviceGetMemoryInfo_v2(size_t, void *)";
  // In MIG mode the driver may keep the whole card's figures to itself.
  if (isMig) nvml.status(getMemory, device, memory);
  else nvml.call(getMemory, device, memory);
  const at = (offset: number): number => Number(memory.readBigUInt64LE(offset));
  return {
    totalBytes: at(MEMORY_V2.total),
    usableBytes: at(MEMORY_V2.total) - at(MEMORY_V2.reserved),
    usedBytes: at(MEMORY_V2.used),
    freeBytes: at(MEMORY_V2.free),
  };
}

/** Where the driver's libraries lie, also if the loader has not been told of them. */
export function libraryDirsOf({ nvmlPath }: Inventory): string[] {
  return nvmlPath === undefined ? [] : [dirname(nvmlPath)];
}

export function isMigName(name: string): boolean {
  return /^(MIG-|\d+:\d+$)/i.test(name);
}

/**
 * The GPUs with these names, in the host's order. A name is "all", an index, a UUID or its start,
 * or a device node such as "/dev/nvidia0".
 */
export function selectGpus(inventory: Inventory, names: readonly string[]): HostGpu[] {
  const chosen = new Set<HostGpu>();
  for (const name of names) {
    if (isMigName(name)) throw migRefusal(`${quote(name)} is a MIG device`);
    const found = inventory.gpus.filter((gpu) => answersTo(gpu, name));
    if (found.length === 0 || (found.length > 1 && name !== "all")) {
      const problem = `${quote(name)} is not one of the driver's working GPUs`;
      throw new SliceError(
        "NO_GPU",
        [problem, ...inventory.failures].join(", "),
        "`nvidia-smi -L` on the host lists them",
      );
    }
    found.forEach((gpu) => chosen.add(gpu));
  }
  return inventory.gpus.filter((gpu) => chosen.has(gpu));
}

function answersTo({ index, minor, uuid }: HostGpu, name: string): boolean {
  if (["all", String(index), `/dev/nvidia${minor}`].includes(name)) return true;
  return /^GPU-./i.test(name) && uuid.toLowerCase().startsWith(name.toLowerCase());
}

export function checkSupported({ driverVersion }: Inventory, gpus: readonly HostGpu[]): void {
  if (!(Number.parseInt(driverVersion, 10) >= OLDEST_DRIVER)) {
    const problem = `NVIDIA driver ${driverVersion} is too old to be limited`;
    throw new SliceError("UNSUPPORTED_GPU", problem, `upgrade it to ${OLDEST_DRIVER} or later`);
  }
  const mig = gpus.find(({ isMig }) => isMig);
  if (mig) throw migRefusal(`${describeGpu(mig)} is in MIG mode`);
}

function migRefusal(problem: string): SliceError {
  const remedy = "MIG sets its own limits, so drop the request or use a GPU without MIG";
  return new SliceError("UNSUPPORTED_GPU", problem, remedy);
}
