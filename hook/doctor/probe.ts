// The program that the doctor runs on a GPU, once bare and once in a slice. It knows nothing of
// gpuslice: it asks CUDA and NVML what any program would, and reports the answers.
import { Cuda } from "../gpu/cuda.js";
import { readInventory } from "../gpu/inventory.js";
import { MIB } from "../base/units.js";

export const BLOCK_BYTES = 64 * MIB;

/** A kernel takes about 4 ms. So many are queued that the GPU never waits for the CPU. */
const ROUNDS = 2_000_000;
const KERNELS_PER_BATCH = 40;

/** Each round needs the last one's result, so only time on the GPU can finish it. */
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

export type Task = Readonly<{
  uuid: string;
  nvmlLibrary: string | undefined;
  /** It allocates until it is refused, or has this much. */
  fillBytes: number;
  warmUpMs: number;
  loadMs: number;
}>;

export type MemoryReport = Readonly<{
  pid: number;
  cudaTotalBytes: number;
  nvmlTotalBytes: number | undefined;
  /** Before it allocated, with its context made. */
  freeBytes: number;
  grantedBytes: number;
}>;

export type LoadReport = Readonly<{ kernelsPerSecond: number }>;

/** Reports on memory, then keeps that memory while it runs the load. */
export function runProbe(task: Task, report: (found: MemoryReport | LoadReport) => void): void {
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

  if (task.warmUpMs > 0) runFor(task.warmUpMs, ROUNDS);
  report({ kernelsPerSecond: runFor(task.loadMs, ROUNDS) });
}
