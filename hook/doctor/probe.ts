// The test program that the doctor runs on a GPU, outside a slice and inside. It makes
// ordinary CUDA and NVML calls, as any program would, and reports the results.
import { readSync } from "node:fs";
import { MIB } from "../base/units.js";
import { Cuda } from "../gpu/cuda.js";
import { readInventory } from "../gpu/inventory.js";
import { sleep } from "../linux/files.js";

export const BLOCK_BYTES = 64 * MIB;

/** A million rounds take about 2 ms. */
const SHAPES = {
  /** A batch is long enough that the GPU never waits for the CPU. */
  busy: { rounds: 2_000_000, kernelsPerBatch: 40, restMs: undefined },
  /** The same kernels, counted one by one, for a load that may get next to no time. */
  single: { rounds: 2_000_000, kernelsPerBatch: 1, restMs: undefined },
  /**
   * Like the tokens of a reply. Only pausing keeps another load out of the gaps between them. It
   * rests instead of waiting for its kernels, so that another load cannot change its pace.
   */
  tokens: { rounds: 25_000, kernelsPerBatch: 1, restMs: 0.85 },
} as const;

/** Each iteration depends on the one before, so the kernel's speed measures GPU time alone. */
export const SPIN_PTX = `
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
  shape: keyof typeof SHAPES;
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

/** Times are on CLOCK_MONOTONIC, so those of two probes can be compared. */
export type LoadReport = Readonly<{
  kernelsPerSecond: number;
  /** The measured time, and the end of each batch within it. */
  fromMs: number;
  toMs: number;
  batchEndsMs: readonly number[];
}>;

/** Reports on memory, then keeps that memory while it runs the load, which starts when stdin ends. */
export function runProbe(
  task: ProbeTask,
  report: (found: MemoryReport | LoadReport) => void,
): void {
  process.env.CUDA_VISIBLE_DEVICES = task.uuid;
  const cuda = new Cuda();
  const launch = cuda.compile(SPIN_PTX, "spin");
  launch(1); // CUDA loads a kernel at its first launch, which may take memory
  cuda.synchronize();

  const { gpus } = readInventory(task.nvmlLibrary);
  const nvmlTotalBytes = gpus.find(({ uuid }) => uuid === task.uuid)?.totalBytes;
  const { freeBytes, totalBytes: cudaTotalBytes } = cuda.memory();
  let grantedBytes = 0;
  while (grantedBytes < task.fillBytes && cuda.allocate(BLOCK_BYTES)) grantedBytes += BLOCK_BYTES;
  report({ pid: process.pid, cudaTotalBytes, nvmlTotalBytes, freeBytes, grantedBytes });

  readSync(0, Buffer.alloc(1));
  const { rounds, kernelsPerBatch, restMs } = SHAPES[task.shape];
  const load = measure(task, kernelsPerBatch, () => {
    for (let queued = 0; queued < kernelsPerBatch; queued++) launch(rounds);
    if (restMs === undefined) cuda.synchronize();
    else sleep(restMs);
  });
  cuda.synchronize();
  report(load);
}

const nowMs = (): number => Number(process.hrtime.bigint() / 1000n) / 1000;

/** A batch that is only partly in the measured time counts in proportion. */
function measure(
  { warmUpMs, loadMs, coolDownMs }: ProbeTask,
  kernelsPerBatch: number,
  runBatch: () => void,
): LoadReport {
  const fromMs = nowMs() + warmUpMs;
  const toMs = fromMs + loadMs;
  const batchEndsMs: number[] = [];
  let batches = 0;
  for (let beganMs = nowMs(); beganMs < toMs + coolDownMs;) {
    runBatch();
    const endedMs = nowMs();
    batches +=
      Math.max(0, Math.min(endedMs, toMs) - Math.max(beganMs, fromMs)) / (endedMs - beganMs);
    if (endedMs >= fromMs && endedMs <= toMs) batchEndsMs.push(endedMs);
    beganMs = endedMs;
  }
  const kernelsPerSecond = loadMs > 0 ? (1000 * batches * kernelsPerBatch) / loadMs : 0;
  return { kernelsPerSecond, fromMs, toMs, batchEndsMs };
}
