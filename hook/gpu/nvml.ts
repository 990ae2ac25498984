// How gpuslice reaches NVML, the driver's management library: only through gpuslice-query
// (native/query), so that a driver that stalls holds up a process that can be abandoned.
import { SliceError } from "../base/errors.js";

export const QUERY_ASSET = "native/gpuslice-query";

/** Long enough to initialise several GPUs without persistence mode, which takes seconds for each. */
export const DRIVER_DEADLINE_MS = 25_000;

export const SONAME = "libnvidia-ml.so.1";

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

/** What to ask the driver. Each includes those before it. */
export type Detail = "inventory" | "usage" | "topology";

/** `nvmlLibrary` is the configuration's. */
export function queryArgv(detail: Detail, nvmlLibrary: string | undefined): string[] {
  const usual = [SONAME, ...DRIVER_LIBRARY_DIRS.map((directory) => `${directory}/${SONAME}`)];
  return ["gpuslice-query", detail, ...(nvmlLibrary ? [nvmlLibrary] : usual)];
}

export class DriverStalled extends SliceError {
  constructor(waitedMs: number) {
    super(
      "HOST_FAULT",
      `the NVIDIA driver does not answer (waited ${Math.round(waitedMs / 1000)} s)`,
      "look for Xid errors in `dmesg`; a GPU may need a reset, or the host a reboot",
    );
  }
}
