// Recognises the platforms whose GPUs gpuslice cannot limit, so that a refusal can name them.
import { existsSync } from "node:fs";
import { SliceError } from "../base/errors.js";

/** NVML works under WSL2, but programs reach the GPU without the calls that the limiter sees. */
export function refuseWsl(): void {
  if (!existsSync("/dev/dxg") || existsSync("/dev/nvidiactl")) return;
  throw unsupported("this is WSL2, where programs reach the GPU through Windows' own driver");
}

/** Call it only if no GPU works: a Jetson or IGX board may also have a discrete one. */
export function refuseJetson(): void {
  if (!["/etc/nv_tegra_release", "/dev/nvgpu", "/dev/nvmap"].some(existsSync)) return;
  throw unsupported("this is a Jetson (Tegra), whose GPU has no memory of its own");
}

export function noMemorySize(gpuName: string): SliceError {
  return unsupported(
    `${gpuName} reports no memory size, as a GPU does that uses the host's RAM (GB10 in DGX Spark, Jetson)`,
  );
}

function unsupported(reason: string): SliceError {
  const remedy = "run without a request, or use a discrete GPU with NVIDIA's Linux driver";
  return new SliceError("UNSUPPORTED_GPU", `${reason}, and gpuslice cannot limit it`, remedy);
}
