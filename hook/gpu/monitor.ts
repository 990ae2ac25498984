// Keeps NVML open and reads each GPU's current figures. Nothing inside a slice can falsify them.
import type { HostGpu, Inventory } from "../policy/types.js";
import { type CardMemory, deviceHandle, inventoryOf, readMemory } from "./inventory.js";
import { Nvml, NVML_NOT_SUPPORTED, NVML_SUCCESS } from "./nvml.js";

const NVML_INSUFFICIENT_SIZE = 7;
const NOT_AVAILABLE = 2n ** 64n - 1n;

// Version 1 of these calls has all that is needed, in a structure that no release changes.
const PROCESS_INFO = { bytes: 16, pid: 0, usedBytes: 8 };
const PROCESS_LISTS = ["Compute", "Graphics"].map(
  (kind) => `int nvmlDeviceGet${kind}RunningProcesses(size_t, void *, void *)`,
);

const COMPUTE_MODES = ["default", "exclusive", "prohibited", "exclusive"] as const;
export type ComputeMode = (typeof COMPUTE_MODES)[number];

/** Bytes by PID. It omits managed memory, and memory that only a descriptor holds. */
export type MemoryByPid = ReadonlyMap<number, number>;

export class GpuMonitor {
  readonly inventory: Inventory;
  readonly #nvml: Nvml;
  readonly #handles: ReadonlyMap<number, bigint>;
  #processList = Buffer.alloc(64 * PROCESS_INFO.bytes);

  constructor(nvmlLibrary: string | undefined) {
    this.#nvml = new Nvml(nvmlLibrary);
    this.inventory = inventoryOf(this.#nvml);
    this.#handles = new Map(
      this.inventory.gpus.map(({ index }) => [index, deviceHandle(this.#nvml, index)]),
    );
  }

  /** The GPUs that can have slices. */
  get sliceable(): HostGpu[] {
    return this.inventory.gpus.filter(({ isMig }) => !isMig);
  }

  memory(gpu: HostGpu): CardMemory {
    return readMemory(this.#nvml, this.#handle(gpu), gpu.isMig);
  }

  /** Null where the card does not say. */
  utilizationPercent(gpu: HostGpu): number | null {
    const rates = Buffer.alloc(8);
    const getRates = "int nvmlDeviceGetUtilizationRates(size_t, void *)";
    const status = this.#nvml.status(getRates, this.#handle(gpu), rates);
    return status === NVML_SUCCESS ? rates.readUInt32LE() : null;
  }

  computeMode(gpu: HostGpu): ComputeMode {
    const mode = Buffer.alloc(4);
    this.#nvml.status("int nvmlDeviceGetComputeMode(size_t, void *)", this.#handle(gpu), mode);
    return COMPUTE_MODES[mode.readUInt32LE()] ?? "default";
  }

  takesNewProcess(gpu: HostGpu): boolean {
    const mode = this.computeMode(gpu);
    return mode === "default" || (mode === "exclusive" && this.memoryByPid(gpu).size === 0);
  }

  memoryByPid(gpu: HostGpu): MemoryByPid {
    // A process that both computes and draws is on both lists, each time with all that it holds.
    const bytesByPid = new Map<number, number>();
    for (const list of PROCESS_LISTS) {
      const end = this.#fillProcessList(list, gpu) * PROCESS_INFO.bytes;
      for (let at = 0; at < end; at += PROCESS_INFO.bytes) {
        const bytes = this.#processList.readBigUInt64LE(at + PROCESS_INFO.usedBytes);
        const pid = this.#processList.readUInt32LE(at + PROCESS_INFO.pid);
        bytesByPid.set(pid, bytes === NOT_AVAILABLE ? 0 : Number(bytes));
      }
    }
    return bytesByPid;
  }

  #fillProcessList(prototype: string, gpu: HostGpu): number {
    const count = Buffer.alloc(4);
    const callArguments = (): unknown[] => {
      count.writeUInt32LE(this.#processList.length / PROCESS_INFO.bytes);
      return [this.#handle(gpu), count, this.#processList];
    };
    const status = this.#nvml.status(prototype, ...callArguments());
    if (status === NVML_NOT_SUPPORTED) return 0;
    if (status === NVML_INSUFFICIENT_SIZE) {
      this.#processList = Buffer.alloc(2 * count.readUInt32LE() * PROCESS_INFO.bytes);
    }
    if (status !== NVML_SUCCESS) this.#nvml.call(prototype, ...callArguments());
    return count.readUInt32LE();
  }

  #handle({ index }: HostGpu): bigint {
    return this.#handles.get(index) ?? deviceHandle(this.#nvml, index);
  }
}
