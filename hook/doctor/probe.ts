// The test program that the doctor runs on a GPU, outside a slice and inside. It makes
// ordinary CUDA and NVML calls, as any program would, and reports the results.
import { readSync } from "node:fs";
import { MIB } from "../base/units.js";
import { Cuda } from "../gpu/cuda.js";
import { readInventory } from "../gpu/inventory.js";

export const BLOCK_BYTES = 64 * MIB;

/** A kernel takes about 4 ms. A batch is long enough that the GPU never waits for the CPU. */
const ROUNDS = 2_000_000;
const KERNELS_PER_BATCH = 40;

/** Each iteration depends on the one before, so the kernel's speed measures GPU time alone. */
const SPIN_PTX = `
.version 6.0
.target sm_50
.address_size 64

.global .align 4 .u32 sink;

.visible .entry spin(.param .u32 rounds)
{
  .reg .pred %more;
  .reg .u32 %left, %value;
  ld.param.u32 %left, [rounds];
  mov.u32 %value, %tid.x;
AGAIN:
  mad.lo.u32 %value, %value, %value, %left;
  sub.u32 %left, %left, 1;
  setp.ne.u32 %more, %left, 0;
  @%more bra AGAIN;
  st.global.u32 [sink], %value;
  ret;
}
`;

export type ProbeTask = Readonly<{
  uuid: string;
  nvmlLibrary: string | undefined;
  /** The probe allocates until an allocation fails, or it holds this much. */
  fillBytes: number;
  warmUpMs: number;
  loadMs: number;
  /** The load goes on for this long after it was measured, for a competing probe's sake. */
  coolDownMs: number;
}>;

export type MemoryReport = Readonly<{
  pid: number;
  cudaTotalBytes: number;
  nvmlTotalBytes: number | undefined;
  /** After the context was created, and before the first allocation. */
  freeBytes: number;
  grantedBytes: number;
}>;

export type LoadReport = Readonly<{ kernelsPerSecond: number }>;

/** Reports on memory, then keeps that memory while it runs the load, which starts when stdin ends. */
export function runProbe(
  task: ProbeTask,
  report: (found: MemoryReport | LoadReport) => void,
): void {
  process.env.CUDA_VISIBLE_DEVICES = task.uuid;
  const cuda = new Cuda();
  const launch = cuda.compile(SPIN_PTX, "spin");
  const runFor = (wantedMs: number, rounds: number): number => {
    const startMs = performance.now();
    let kernels = 0;
    do {
      for (let queued = 0; queued < KERNELS_PER_BATCH; queued++, kernels++) launch(rounds);
      cuda.synchronize();
    } while (performance.now() - startMs < wantedMs);
    return (1000 * kernels) / (performance.now() - startMs);
  };
  runFor(0, 1); // CUDA loads a kernel at its first launch, which may take memory

  const { gpus } = readInventory(task.nvmlLibrary);
  const nvmlTotalBytes = gpus.find(({ uuid }) => uuid === task.uuid)?.totalBytes;
  const { freeBytes, totalBytes: cudaTotalBytes } = cuda.memory();
  let grantedBytes = 0;
  while (grantedBytes < task.fillBytes && cuda.allocate(BLOCK_BYTES)) grantedBytes += BLOCK_BYTES;
  report({ pid: process.pid, cudaTotalBytes, nvmlTotalBytes, freeBytes, grantedBytes });

  readSync(0, Buffer.alloc(1));
  if (task.warmUpMs > 0) runFor(task.warmUpMs, ROUNDS);
  report({ kernelsPerSecond: runFor(task.loadMs, ROUNDS) });
  if (task.coolDownMs > 0) runFor(task.coolDownMs, ROUNDS);
}
