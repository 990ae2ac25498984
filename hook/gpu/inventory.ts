// Reads the list of the host's GPUs from NVML.
import { dirname } from "node:path";
import { problemOf } from "../base/errors.js";
import type { HostGpu, Inventory } from "../policy/types.js";
import { loadedNvmlPath, Nvml, NVML_SUCCESS } from "./nvml.js";

/** nvmlMemory_v2_t: its size, its version tag, and the offsets of its fields. */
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
  // In MIG mode the driver may refuse to give the whole card's figures, which then stay 0.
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

/** The directory of the driver's libraries, which need not be on the loader's search path. */
export function libraryDirsOf({ nvmlPath }: Inventory): string[] {
  return nvmlPath === undefined ? [] : [dirname(nvmlPath)];
}
