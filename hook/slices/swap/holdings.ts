// What the driver's figures say about the GPUs of the swapping slices: who holds how much, and how
// much is left for them to share.
import { sum } from "../../base/numbers.js";
import { MIB } from "../../base/units.js";
import type { DriverReport, GpuReading } from "../../gpu/report.js";
import type { Config } from "../../policy/config.js";
import { capacityBytes } from "../../policy/grants.js";
import { grantOn, swaps } from "../../policy/types.js";
import type { Slice } from "../../store/records.js";
import { readUsage } from "../../store/usage-file.js";

/** Driver 580 uses about 8 MiB for each context that it attributes to no process. */
const OVERHEAD_BYTES_PER_PROCESS = 16 * MIB;

export type Holdings = Readonly<{
  /** By the slice's key. */
  heldBytes: ReadonlyMap<string, number>;
  /** What processes use outside any slice, or beyond their slice's limit. */
  outsideBytes: number;
  /** What is in use, and is neither a process's nor the managed memory of a reservation. */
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
  const overheadBytes = memoryByPid.size * OVERHEAD_BYTES_PER_PROCESS;
  const managedBytes = restBytes > overheadBytes ? sum(tenants.map(managedBytesOf)) : 0;
  // The contexts' overhead is what reservedMemory is for.
  const coveredBytes = Math.min(overheadBytes, gpu.usableBytes - capacityBytes(gpu, config));
  const unattributedBytes = Math.max(0, restBytes - managedBytes - coveredBytes);
  return { heldBytes, outsideBytes, unattributedBytes };
}
