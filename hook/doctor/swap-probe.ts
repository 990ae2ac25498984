// The test program of the swap proof. It makes ordinary CUDA calls, and knows nothing of swap.
import { randomFillSync } from "node:crypto";
import { readSync } from "node:fs";
import { Cuda } from "../gpu/cuda.js";
import { BLOCK_BYTES, SPIN_PTX } from "./probe.js";

/** Two, so that a move which mixes up allocations is noticed. */
const BLOCKS = 2;
export const PATTERN_BYTES = BLOCKS * BLOCK_BYTES;

export type SwapProbeReport = Readonly<{ step: "written" | "intact" | "changed" }>;

/** Writes random bytes to the GPU and reports. When stdin ends, it reads them back and reports. */
export function runSwapProbe(uuid: string, report: (found: SwapProbeReport) => void): void {
  process.env.CUDA_VISIBLE_DEVICES = uuid;
  const cuda = new Cuda();
  const launch = cuda.compile(SPIN_PTX, "spin");
  launch(1);
  const blocks = Array.from({ length: BLOCKS }, () => {
    const pattern = randomFillSync(Buffer.alloc(BLOCK_BYTES));
    return { pattern, address: cuda.upload(pattern) };
  });
  cuda.synchronize();
  report({ step: "written" });

  readSync(0, Buffer.alloc(1));
  launch(1); // the kernel's code and the context's buffers may have moved too
  cuda.synchronize();
  const isIntact = blocks.every(({ pattern, address }) =>
    cuda.download(address, pattern.length).equals(pattern),
  );
  report({ step: isIntact ? "intact" : "changed" });
}
