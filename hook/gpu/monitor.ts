// Gives a GPU's current figures to a command that asks now and then, as the doctor does.
import { SliceError } from "../base/errors.js";
import { describeGpu, type HostGpu, type Inventory } from "../policy/types.js";
import { readDriver } from "./inventory.js";
import { DriverStalled } from "./nvml.js";
import { type DriverReport, type GpuReading, type MemoryByPid, takesNewProcess } from "./report.js";

/** Each report starts NVML anew, so questions that come together share one. */
const REUSE_MS = 50;

export class GpuMonitor {
  readonly inventory: Inventory;
  readonly #nvmlLibrary: string | undefined;
  #latest: Readonly<{ report: DriverReport; atMs: number }> | undefined;
  /** Kept, so that one command waits out the deadline only once. */
  #stall: DriverStalled | undefined;

  constructor(nvmlLibrary: string | undefined) {
    this.#nvmlLibrary = nvmlLibrary;
    this.inventory = this.report().inventory;
  }

  report(): DriverReport {
    if (this.#stall) throw this.#stall;
    if (!this.#latest || performance.now() - this.#latest.atMs > REUSE_MS) {
      try {
        this.#latest = { report: readDriver(this.#nvmlLibrary), atMs: performance.now() };
      } catch (error) {
        if (error instanceof DriverStalled) this.#stall = error;
        throw error;
      }
    }
    return this.#latest.report;
  }

  /** Makes the next question go to the driver, after a change that the caller knows of. */
  forget(): void {
    this.#latest = undefined;
  }

  /** The GPUs that can have slices. */
  get sliceable(): HostGpu[] {
    return this.inventory.gpus.filter(({ isMig }) => !isMig);
  }

  memory(gpu: HostGpu): Pick<GpuReading, "usedBytes" | "freeBytes"> {
    return this.#readingOf(gpu);
  }

  utilizationPercent(gpu: HostGpu): number | null {
    return this.#readingOf(gpu).utilizationPercent;
  }

  computeMode(gpu: HostGpu): GpuReading["computeMode"] {
    return this.#readingOf(gpu).computeMode;
  }

  takesNewProcess(gpu: HostGpu): boolean {
    return takesNewProcess(this.#readingOf(gpu));
  }

  memoryByPid(gpu: HostGpu): MemoryByPid {
    return this.#readingOf(gpu).memoryByPid;
  }

  #readingOf(gpu: HostGpu): GpuReading {
    const { readings, failures } = this.report();
    const reading = readings.find((each) => each.gpu.uuid === gpu.uuid);
    if (reading) return reading;
    const problem = [`${describeGpu(gpu)} does not work`, ...failures].join(", ");
    throw new SliceError("HOST_FAULT", problem, "see `nvidia-smi` and `dmesg`");
  }
}
