// The little of CUDA's driver API that the doctor's probes need. It comes with the driver.
import type { IKoffiLib, KoffiFunction } from "koffi";
import { koffi } from "../linux/koffi.js";
import { MIB } from "../base/units.js";

const CUDA_SUCCESS = 0;
const CUDA_ERROR_OUT_OF_MEMORY = 2;

/** A context on the first visible GPU. It lasts until the process ends. */
export class Cuda {
  readonly #library: IKoffiLib;
  readonly #functions = new Map<string, KoffiFunction>();

  /** No other library may have been loaded through koffi yet. */
  constructor() {
    koffi().config({ sync_stack_size: 8 * MIB }); // the PTX compiler expects an ordinary stack
    this.#library = koffi().load("libcuda.so.1");
    this.#call("int cuInit(unsigned int)", 0);
    const device = Number(this.#make("int cuDeviceGet(void *, int)", 0));
    this.#make("int cuCtxCreate_v2(void *, unsigned int, int)", 0, device);
  }

  memory(): Readonly<{ freeBytes: number; totalBytes: number }> {
    const total = Buffer.alloc(8);
    const free = this.#make("int cuMemGetInfo_v2(void *, void *)", total);
    return { freeBytes: Number(free), totalBytes: Number(total.readBigUInt64LE()) };
  }

  /** False if the answer is the ordinary out-of-memory. */
  allocate(bytes: number): boolean {
    const prototype = "int cuMemAlloc_v2(void *, size_t)";
    const status = Number(this.#function(prototype)(Buffer.alloc(8), bytes));
    if (status !== CUDA_ERROR_OUT_OF_MEMORY) this.#check(prototype, status);
    return status === CUDA_SUCCESS;
  }

  /** Puts the bytes in a new allocation, and returns its address on the GPU. */
  upload(bytes: Buffer): bigint {
    const address = this.#make("int cuMemAlloc_v2(void *, size_t)", bytes.length);
    this.#call("int cuMemcpyHtoD_v2(uint64_t, const void *, size_t)", address, bytes, bytes.length);
    return address;
  }

  download(address: bigint, length: number): Buffer {
    const bytes = Buffer.alloc(length);
    this.#call("int cuMemcpyDtoH_v2(void *, uint64_t, size_t)", bytes, address, length);
    return bytes;
  }

  /** Returns what launches the kernel, which takes one 32-bit parameter, on a single thread. */
  compile(ptx: string, name: string): (parameter: number) => void {
    const module = this.#make("int cuModuleLoadData(void *, const char *)", ptx);
    const kernel = this.#make(
      "int cuModuleGetFunction(void *, size_t, const char *)",
      module,
      name,
    );
    const launch = `int cuLaunchKernel(size_t, ${"unsigned int, ".repeat(7)}void *, void **, void *)`;
    const [grid, block, sharedBytes] = [[1, 1, 1], [1, 1, 1], 0];
    return (parameter) => {
      const parameters = [Uint32Array.of(parameter)];
      this.#call(launch, kernel, ...grid, ...block, sharedBytes, null, parameters, null);
    };
  }

  synchronize(): void {
    this.#call("int cuCtxSynchronize()");
  }

  /** Calls a function whose first parameter receives a number or a handle. */
  #make(prototype: string, ...args: unknown[]): bigint {
    const made = Buffer.alloc(8);
    this.#call(prototype, made, ...args);
    return made.readBigUInt64LE();
  }

  #call(prototype: string, ...args: unknown[]): void {
    this.#check(prototype, Number(this.#function(prototype)(...args)));
  }

  #check(prototype: string, status: number): void {
    if (status === CUDA_SUCCESS) return;
    const name: (string | null)[] = [null];
    this.#function("int cuGetErrorName(int, _Out_ const char **)")(status, name);
    throw new Error(`${/cu\w+/.exec(prototype)?.[0]} failed with ${name[0] ?? status}`);
  }

  #function(prototype: string): KoffiFunction {
    const bound = this.#functions.get(prototype) ?? this.#library.func(prototype);
    this.#functions.set(prototype, bound);
    return bound;
  }
}
