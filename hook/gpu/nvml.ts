// Loads NVML, the driver's management library, and calls its functions.
import type { IKoffiLib, KoffiFunction } from "koffi";
import { readFileSync } from "node:fs";
import { messageOf, SliceError } from "../base/errors.js";
import { koffi } from "../linux/koffi.js";

export const NVML_SUCCESS = 0;
export const NVML_NOT_SUPPORTED = 3;

const SONAME = "libnvidia-ml.so.1";

/** Where drivers are installed, including directories that are not on the loader's search path. */
export const DRIVER_LIBRARY_DIRS: readonly string[] = [
  "/usr/local/nvidia/lib64",
  "/usr/local/nvidia/lib",
  "/usr/lib/x86_64-linux-gnu",
  "/usr/lib/aarch64-linux-gnu",
  "/usr/lib64",
  "/usr/lib",
  "/lib/x86_64-linux-gnu",
  "/lib/aarch64-linux-gnu",
  "/lib64",
  "/run/opengl-driver/lib",
  "/run/nvidia/driver/usr/lib/x86_64-linux-gnu",
  "/run/nvidia/driver/usr/lib64",
  "/var/lib/nvidia/lib64",
  "/home/kubernetes/bin/nvidia/lib64",
  "/opt/nvidia/lib64",
];

/** An initialised NVML. Functions are named by their C prototypes, with handles as `size_t`. */
export class Nvml {
  readonly #library: IKoffiLib;
  readonly #functions = new Map<string, KoffiFunction>();

  /** `libraryPath` is `nvmlLibrary` of the configuration. */
  constructor(libraryPath: string | undefined) {
    this.#library = load(libraryPath);
    this.call("int nvmlInit_v2()");
  }

  close(): void {
    this.status("int nvmlShutdown()");
  }

  /** Calls a function and gives its nvmlReturn_t. */
  status(prototype: string, ...args: unknown[]): number {
    return Number(this.#function(prototype)(...args));
  }

  /** Calls a function that has to succeed. */
  call(prototype: string, ...args: unknown[]): void {
    const status = this.status(prototype, ...args);
    if (status === NVML_SUCCESS) return;
    const reason = String(this.#function("const char *nvmlErrorString(int)")(status));
    throw new SliceError(
      "HOST_FAULT",
      `the NVIDIA driver failed in ${/nvml\w+/.exec(prototype)?.[0]}: ${reason}`,
      "check that nvidia-smi works on the host",
    );
  }

  /** Calls a function whose last two parameters are a text buffer and its size. */
  text(prototype: string, ...args: unknown[]): string {
    const buffer = Buffer.alloc(128);
    this.call(prototype, ...args, buffer, buffer.length - 1);
    return buffer.toString("utf8", 0, buffer.indexOf(0));
  }

  /** Calls a function whose last parameter points to an integer or a handle. */
  integer(prototype: string, ...args: unknown[]): bigint {
    const buffer = Buffer.alloc(8);
    this.call(prototype, ...args, buffer);
    return buffer.readBigUInt64LE();
  }

  #function(prototype: string): KoffiFunction {
    const bound = this.#functions.get(prototype) ?? this.#library.func(prototype);
    this.#functions.set(prototype, bound);
    return bound;
  }
}

function load(libraryPath: string | undefined): IKoffiLib {
  const usual = [SONAME, ...DRIVER_LIBRARY_DIRS.map((directory) => `${directory}/${SONAME}`)];
  let cause: unknown;
  for (const candidate of libraryPath ? [libraryPath] : usual) {
    try {
      return koffi().load(candidate);
    } catch (error) {
      if (error instanceof SliceError) throw error;
      cause ??= error;
    }
  }
  throw new SliceError(
    "NO_GPU",
    `cannot load the NVIDIA driver's ${SONAME}: ${messageOf(cause)}`,
    "install the driver, or give the library's path as nvmlLibrary in gpuslice's configuration",
    { cause },
  );
}

/** The file that the loader chose, once an Nvml exists. */
export function loadedNvmlPath(): string | undefined {
  return /\s(\/.*\/libnvidia-ml\.so[\d.]*)$/m.exec(readFileSync("/proc/self/maps", "utf8"))?.[1];
}
