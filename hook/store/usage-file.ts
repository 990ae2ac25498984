// The usage file, in which a slice's processes record what they use. They can write anything there,
// so every count is bounded. It is read and never mapped, since truncation would raise SIGBUS.
import { constants, truncateSync, writeFileSync, writeSync } from "node:fs";
import { tolerate } from "../base/errors.js";
import { readAt, withFile } from "../linux/files.js";
import { isByteWriteLocked } from "../linux/locks.js";
import { WHOLE_PPM } from "../policy/schedule.js";
import { describeFaults, type Faults } from "./faults.js";
import { viewedUsagePath } from "./propagation.js";
import type { Slice } from "./records.js";
import { GPU_USAGE, REGION, SHARE, SLOT, SLOT_GPU, SWAP, SWAP_USAGE, USAGE } from "./region.js";

export type ProcessGpuUsage = Readonly<{
  usedBytes: number;
  managedBytes: number;
  utilizationPercent: number;
  isCompute: boolean;
  isGraphics: boolean;
}>;

/** `pid` is in the process's own PID namespace, whose inode is `pidNamespace` (0 if unknown). */
export type ProcessUsage = Readonly<{
  pid: number;
  pidNamespace: number;
  /** The bits of gs_slot_gpu.failing, on any of its GPUs. */
  failing: number;
  gpus: readonly ProcessGpuUsage[];
}>;

export type GpuUsage = Readonly<{
  usedBytes: number;
  managedBytes: number;
  /** All memory imported from other processes. Some drivers count these in a process's figure. */
  importedBytes: number;
  peakBytes: number;
  refusals: number;
  lastRefusedBytes: number;
  utilizationPercent: number;
  busySeconds: number;
  throttledSeconds: number;
  yieldedSeconds: number;
}>;

export type Usage = Faults &
  Readonly<{
    /** When a process last had GPU work, since the epoch. 0 if none has, or see `reportsActivity`. */
    activeNs: number;
    gpus: readonly GpuUsage[];
    processes: readonly ProcessUsage[];
  }>;

export function usageFileBytes({ swap }: Pick<Slice, "swap">): number {
  return USAGE.size + (swap ? SWAP_USAGE.size : 0);
}

export function createUsageFile(path: string, mode: number, slice: Pick<Slice, "swap"> = {}): void {
  const header = Buffer.alloc(USAGE.slotsUsed);
  header.writeUInt32LE(REGION.usageMagic, USAGE.magic);
  header.writeUInt32LE(REGION.version, USAGE.version);
  header.writeUInt32LE(REGION.maxSlots, USAGE.slotCount);
  header.writeUInt32LE(REGION.maxShares, USAGE.shareCount);
  writeFileSync(path, header, { mode, flag: "wx" });
  truncateSync(path, usageFileBytes(slice));
  if (!slice.swap) return;
  const swapHeader = Buffer.alloc(SWAP_USAGE.changes);
  swapHeader.writeUInt32LE(SWAP.magic, SWAP_USAGE.magic);
  swapHeader.writeUInt32LE(SWAP.version, SWAP_USAGE.version);
  withFile(path, "r+", (fd) => writeSync(fd, swapHeader, 0, swapHeader.length, USAGE.size));
}

/** Undefined if the file is gone, out of reach or no longer a usage file. */
export function readUsage(stateDir: string, slice: Slice): Usage | undefined {
  return withUsageFile(stateDir, slice, (fd) => decode(fd, slice.gpus.length));
}

/** When any of the slice's processes, live or dead, last measured its GPU time. 0 if none has. */
export function readLastMeasuredMs(stateDir: string, slice: Slice): number | undefined {
  return withUsageFile(stateDir, slice, (fd) => {
    const count = Math.min(readAt(fd, USAGE.slotsUsed, 4).readUInt32LE(), REGION.maxSlots);
    const table = readAt(fd, USAGE.slots, count * SLOT.size);
    let lastNs = 0;
    for (let at = SLOT.gpus + SLOT_GPU.measuredNs; at < table.length; at += SLOT.size) {
      for (const position of slice.gpus.keys()) {
        lastNs = Math.max(lastNs, read64(table, at + position * SLOT_GPU.size));
      }
    }
    return Math.floor(lastNs / 1e6);
  });
}

export function withUsageFile<T>(
  stateDir: string,
  slice: Slice,
  use: (fd: number) => T,
): T | undefined {
  const path = viewedUsagePath(stateDir, slice);
  // Without O_NONBLOCK, a lease taken inside the slice would hold up the open.
  return tolerate(["ENOENT", "EACCES", "EAGAIN"], () =>
    withFile(path, constants.O_RDONLY | constants.O_NONBLOCK, use),
  );
}

/** The file's first page, its live slots by index, and what their processes have imported. */
type Tables = Readonly<{
  head: Buffer;
  slots: ReadonlyMap<number, ProcessUsage>;
  imports: readonly Import[];
}>;

export function readTables(fd: number, gpuCount: number): Tables | undefined {
  const head = readAt(fd, 0, USAGE.slots);
  if (head.readUInt32LE(USAGE.magic) !== REGION.usageMagic) return undefined;
  if (head.readUInt32LE(USAGE.version) !== REGION.version) return undefined;
  const slots = readLiveSlots(fd, head.readUInt32LE(USAGE.slotsUsed), gpuCount);
  return { head, slots, imports: readImports(fd, head.readUInt32LE(USAGE.sharesUsed), slots) };
}

/** Memory on the GPU at `position` that is in no slot, because only importers keep it. */
export function orphanedBytes({ imports }: Tables, position: number): number {
  const orphans = imports.filter(({ gpu, isOrphan }) => gpu === position && isOrphan);
  return sizeOf([...new Map(orphans.map((each) => [each.identity, each])).values()]);
}

export function activeNsOf({ head }: Tables): number {
  return Math.min(read64(head, USAGE.activeNs), Date.now() * 1e6);
}

function decode(fd: number, gpuCount: number): Usage | undefined {
  const tables = readTables(fd, gpuCount);
  if (!tables) return undefined;
  const { head, slots, imports } = tables;
  const processes = [...slots.values()];
  const gpus = Array.from({ length: gpuCount }, (_, position): GpuUsage => {
    const at = USAGE.gpus + position * GPU_USAGE.size;
    const sum = (key: "usedBytes" | "managedBytes" | "utilizationPercent"): number =>
      processes.reduce((total, { gpus: own }) => total + (own[position]?.[key] ?? 0), 0);
    const imported = imports.filter(({ gpu }) => gpu === position);
    const usedBytes = sum("usedBytes") + orphanedBytes(tables, position);
    return {
      usedBytes,
      managedBytes: sum("managedBytes"),
      importedBytes: sizeOf(imported),
      peakBytes: Math.max(usedBytes, read64(head, at + GPU_USAGE.peakBytes)),
      refusals: read64(head, at + GPU_USAGE.refusals),
      lastRefusedBytes: read64(head, at + GPU_USAGE.lastRefusedBytes),
      utilizationPercent: Math.min(100, Math.round(sum("utilizationPercent") * 10) / 10),
      busySeconds: read64(head, at + GPU_USAGE.busyNs) / 1e9,
      throttledSeconds: read64(head, at + GPU_USAGE.throttledNs) / 1e9,
      yieldedSeconds: read64(head, at + GPU_USAGE.yieldedNs) / 1e9,
    };
  });
  const code = head.readUInt32LE(USAGE.fault);
  const failing = processes.reduce((bits, each) => bits | each.failing, 0);
  const faults = describeFaults(code, read64(head, USAGE.faultNs), failing);
  return { ...faults, activeNs: activeNsOf(tables), gpus, processes };
}

function readLiveSlots(fd: number, claimed: number, gpuCount: number): Map<number, ProcessUsage> {
  const count = Math.min(claimed, REGION.maxSlots);
  const table = readAt(fd, USAGE.slots, count * SLOT.size);
  const nowNs = Date.now() * 1e6;
  const live = new Map<number, ProcessUsage>();
  for (let index = 0; index < count; index++) {
    const at = index * SLOT.size;
    if (table.readUInt32LE(at + SLOT.taken) === 0 || !isByteWriteLocked(fd, index)) continue;
    const parts = Array.from(
      { length: gpuCount },
      (_, position) => at + SLOT.gpus + position * SLOT_GPU.size,
    );
    live.set(index, {
      pid: table.readUInt32LE(at + SLOT.pid),
      pidNamespace: read64(table, at + SLOT.pidNs),
      failing: parts.reduce((bits, part) => bits | table.readUInt16LE(part + SLOT_GPU.failing), 0),
      gpus: parts.map((part) => decodeSlotGpu(table, part, nowNs)),
    });
  }
  return live;
}

function decodeSlotGpu(table: Buffer, at: number, nowNs: number): ProcessGpuUsage {
  const isFresh = Math.abs(nowNs - read64(table, at + SLOT_GPU.measuredNs)) < REGION.staleNs;
  const ppm = isFresh ? Math.min(WHOLE_PPM, table.readUInt32LE(at + SLOT_GPU.utilizationPpm)) : 0;
  const kinds = table.readUInt32LE(at + SLOT_GPU.kinds);
  return {
    usedBytes: read64(table, at + SLOT_GPU.usedBytes),
    managedBytes: read64(table, at + SLOT_GPU.managedBytes),
    utilizationPercent: (ppm * 100) / WHOLE_PPM,
    isCompute: (kinds & REGION.kindCompute) !== 0,
    isGraphics: (kinds & REGION.kindGraphics) !== 0,
  };
}

/** Memory that a live process imported. It is an orphan once the process that allocated it has freed it or ended. */
type Import = Readonly<{ gpu: number; identity: bigint; bytes: number; isOrphan: boolean }>;

function readImports(fd: number, claimed: number, live: ReadonlyMap<number, unknown>): Import[] {
  if (live.size === 0) return [];
  const table = readAt(fd, USAGE.shares, Math.min(claimed, REGION.maxShares) * SHARE.size);
  const imports: Import[] = [];
  for (let at = 0; at < table.length; at += SHARE.size) {
    const state = table.readUInt32LE(at + SHARE.state);
    const isHeld = (state & 0xff) === REGION.shareHeld;
    if (!isHeld || !live.has(state >>> REGION.shareHolderShift)) continue;
    imports.push({
      gpu: table.readUInt16LE(at + SHARE.gpu),
      identity: table.readBigUInt64LE(at + SHARE.identity),
      bytes: read64(table, at + SHARE.bytes),
      isOrphan: !live.has(table.readUInt16LE(at + SHARE.owner) - 1),
    });
  }
  return imports;
}

function sizeOf(imports: readonly Import[]): number {
  return imports.reduce((total, { bytes }) => total + bytes, 0);
}

export function read64(bytes: Buffer, offset: number): number {
  return bytes.readUInt32LE(offset) + bytes.readUInt32LE(offset + 4) * 2 ** 32;
}
