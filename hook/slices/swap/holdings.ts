// What the driver's figures say about the GPUs of the swapping slices: who holds how much, and how
// much is left for them to share.
import { sum } from "../../base/numbers.js";
import type { DriverReport, GpuReading } from "../../gpu/report.js";
import type { Config } from "../../policy/config.js";
import { CONTEXT_OVERHEAD } from "../../policy/context-overhead.js";
import { capacityBytes } from "../../policy/grants.js";
import { type Gpu, grantOn, swaps } from "../../policy/types.js";
import type { Slice } from "../../store/records.js";
import { readUsage } from "../../store/usage-file.js";

export type Holdings = Readonly<{
  /** By the slice's key. */
  heldBytes: ReadonlyMap<string, number>;
  /** What processes use outside any slice, or beyond their slice's limit. */
  outsideBytes: number;
  /** See `overheadBytesOn`. */
  overheadBytes: number;
  /** What else is in use, and is neither a process's nor the managed memory of a reservation. */
  unattributedBytes: number;
}>;

/** By UUID, for each GPU that has a swapping slice and that the driver reported on. */
export function holdingsOf(
  config: Config,
  { readings }: DriverReport,
  slices: readonly Slice[],
  keyOf: (pid: number) => string | undefined,
): Map<string, Holdings> {
  const shared = readings.filter(({ gpu }) => slices.some((s) => swaps(s) && grantOn(s, gpu)));
  return new Map(shared.map((each) => [each.gpu.uuid, holdingsOn(config, each, slices, keyOf)]));
}

/** The room to leave for the overhead of that many contexts, beyond `reservedMemory`. */
export function overheadBytesOn(gpu: Gpu, contexts: number, config: Config): number {
  const reservedBytes = gpu.usableBytes - capacityBytes(gpu, config);
  return Math.max(0, contexts * CONTEXT_OVERHEAD.usualBytes - reservedBytes);
}

function holdingsOn(
  config: Config,
  { gpu, usedBytes, memoryByPid }: GpuReading,
  slices: readonly Slice[],
  keyOf: (pid: number) => string | undefined,
): Holdings {
  const attributedBytes = sum([...memoryByPid.values()]);
  // A driver may attribute shared memory to every process that maps it.
  const surplusBytes = Math.max(0, attributedBytes - usedBytes);
  const tenants = slices.filter((slice) => grantOn(slice, gpu));
  const processes = [...memoryByPid].map(([pid, bytes]) => ({ key: keyOf(pid), bytes }));
  const heldBytes = new Map<string, number>();
  let outsideBytes = attributedBytes;
  for (const slice of tenants) {
    const own = processes.filter(({ key }) => key === slice.key).map(({ bytes }) => bytes);
    const held = Math.max(0, sum(own) - surplusBytes, ...own);
    heldBytes.set(slice.key, held);
    const limitBytes = swaps(slice) ? Infinity : (grantOn(slice, gpu)?.memoryBytes ?? 0);
    outsideBytes -= sum(own) - Math.max(0, held - limitBytes);
  }

  // A slice that overstates its managed memory gives away no more than its own reservation.
  const managedBytesOf = (slice: Slice): number => {
    const unusedBytes = (grantOn(slice, gpu)?.memoryBytes ?? 0) - (heldBytes.get(slice.key) ?? 0);
    if (swaps(slice) || unusedBytes <= 0) return 0;
    const position = slice.gpus.findIndex(({ uuid }) => uuid === gpu.uuid);
    return Math.min(
      unusedBytes,
      readUsage(config.stateDir, slice)?.gpus[position]?.managedBytes ?? 0,
    );
  };
  const restBytes = usedBytes - attributedBytes;
  const mostOverheadBytes = processes.length * CONTEXT_OVERHEAD.mostBytes;
  const managedBytes = restBytes > mostOverheadBytes ? sum(tenants.map(managedBytesOf)) : 0;

  // The overhead is counted and not measured: an allocation between two of the driver's answers hides
  // it, and a reservation that has no context yet must find room for one at once.
  const unstarted = tenants.filter((slice) => !swaps(slice) && !heldBytes.get(slice.key));
  const usualBytes = processes.length * CONTEXT_OVERHEAD.usualBytes;
  const reservedBytes = gpu.usableBytes - capacityBytes(gpu, config);
  const overheadBytes = overheadBytesOn(gpu, processes.length + unstarted.length, config);
  const coveredBytes = Math.max(usualBytes, Math.min(mostOverheadBytes, reservedBytes));
  const unattributedBytes = Math.max(0, restBytes - managedBytes - coveredBytes);
  return { heldBytes, outsideBytes, overheadBytes, unattributedBytes };
}
