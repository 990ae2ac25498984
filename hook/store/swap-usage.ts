// What a swapping slice reports about its memory (native/shm/swap.h). It is the last part of the
// usage file, so the slice's processes can write anything there, and every figure is bounded.
import { constants, writeSync } from "node:fs";
import { tolerate } from "../base/errors.js";
import { readAt, withFile } from "../linux/files.js";
import { grantsOf } from "../policy/types.js";
import { privateUsagePath } from "./propagation.js";
import type { Slice, StoredGrant } from "./records.js";
import { SWAP, SWAP_SLOT, SWAP_SLOT_GPU, SWAP_TOTALS, SWAP_USAGE, USAGE } from "./region.js";
import { activeNsOf, orphanedBytes, read64, readTables, withUsageFile } from "./usage-file.js";

/** enum gs_swap_problem, from 1 on. */
export const SWAP_PROBLEMS = [
  "no-copy-channel",
  "test-failed",
  "no-host-memory",
  "driver-failed",
] as const;

/** "unknown" is a number that this release has no name for. */
export type SwapProblem = (typeof SWAP_PROBLEMS)[number] | "unknown";

/** Sums over the live processes. None is above the highest limit that the slice has had there. */
export type GpuSwapUsage = Readonly<{
  residentBytes: number;
  /** The part of `residentBytes` that must stay on the GPU. */
  unmovableBytes: number;
  swappedBytes: number;
  /** Allocations that wait for room. */
  wantedBytes: number;
}>;

/** The bits of gs_swap_slot.state. */
export type SwapFlags = Readonly<
  Record<"paused" | "waiting" | "movingOut" | "movingIn" | "fromHost", boolean>
>;

/** Over all processes, dead ones included. They only grow. */
export type SwapTotals = Readonly<{ moves: number; bytes: number; seconds: number }>;

/** Times in ns count from the epoch, and are never in the future. */
export type SwapUsage = Readonly<{
  /** As `readSwapChanges` gives it. It is read first, so a later change is never missed. */
  changes: number;
  /** In the order of the slice's `gpus`. */
  gpus: readonly GpuSwapUsage[];
  processCount: number;
  /** What holds for at least one live process. */
  any: SwapFlags;
  /** What holds for every live process. With none, all of it is true. */
  all: SwapFlags;
  /** Why the last move of one of the live processes failed. */
  problem: SwapProblem | undefined;
  /** Of the process that has been waiting longest. Undefined if none waits. */
  waitingSinceNs: number | undefined;
  /** When the agent last saw the slice wait. */
  agentSeenNs: number;
  /** As `Usage.activeNs`. */
  activeNs: number;
  /** Host RAM held: swapped memory, and pages kept for the next move. */
  hostBytes: number;
  waitedSeconds: number;
  out: SwapTotals;
  in: SwapTotals;
}>;

const HEADER_BYTES = SWAP_USAGE.agentSeenNs + 8;

/** Undefined if the slice does not swap, or its file is gone, out of reach or damaged. */
export function readSwapUsage(stateDir: string, slice: Slice): SwapUsage | undefined {
  if (!slice.swap) return undefined;
  return withUsageFile(stateDir, slice, (fd) => decodeSwapUsage(fd, grantsOf(slice)));
}

/** A counter that advances with the slice's moves and waits. It costs one short read. */
export function readSwapChanges(stateDir: string, slice: Slice): number | undefined {
  const header = slice.swap && withUsageFile(stateDir, slice, readHeader);
  return header && read64(header, SWAP_USAGE.changes);
}

/**
 * Records that the agent saw the slice wait at `atMs`. If there was a good reason, it also tells the
 * slice's processes to keep waiting. It takes root.
 */
export function writeWaitSeen(
  stateDir: string,
  slice: Slice,
  shouldKeepWaiting: boolean,
  atMs = Date.now(),
): void {
  if (!slice.swap) return;
  const offsets = [
    SWAP_USAGE.agentSeenNs,
    ...(shouldKeepWaiting ? [SWAP_USAGE.keepWaitingNs] : []),
  ];
  const time = Buffer.alloc(8);
  time.writeBigUInt64LE(BigInt(Math.floor(atMs)) * 1_000_000n);
  const flags = constants.O_WRONLY | constants.O_NONBLOCK | constants.O_NOFOLLOW;
  // The slice may have ended, or its processes may have leased the file or filled its tmpfs.
  tolerate(["ENOENT", "EAGAIN", "ENOSPC"], () =>
    withFile(privateUsagePath(stateDir, slice), flags, (fd) => {
      for (const offset of offsets) writeSync(fd, time, 0, time.length, USAGE.size + offset);
    }),
  );
}

function readHeader(fd: number): Buffer | undefined {
  const header = readAt(fd, USAGE.size, HEADER_BYTES);
  const isKnown =
    header.readUInt32LE(SWAP_USAGE.magic) === SWAP.magic &&
    header.readUInt32LE(SWAP_USAGE.version) === SWAP.version;
  return isKnown ? header : undefined;
}

export function decodeSwapUsage(fd: number, grants: readonly StoredGrant[]): SwapUsage | undefined {
  const header = readHeader(fd);
  const tables = header && readTables(fd, grants.length);
  if (!header || !tables) return undefined;

  const slots = [...tables.slots.keys()].map((index) =>
    readAt(fd, USAGE.size + SWAP_USAGE.slots + index * SWAP_SLOT.size, SWAP_SLOT.size),
  );
  const sum = (offset: number): number =>
    slots.reduce((total, slot) => total + read64(slot, offset), 0);
  const gpus = grants.map((grant, position): GpuSwapUsage => {
    const figure = (offset: number, extraBytes = 0, maxBytes = mostBytesOf(grant)): number =>
      Math.min(maxBytes, sum(SWAP_SLOT.gpus + position * SWAP_SLOT_GPU.size + offset) + extraBytes);
    const orphaned = orphanedBytes(tables, position);
    const residentBytes = figure(SWAP_SLOT_GPU.residentBytes, orphaned);
    return {
      residentBytes,
      unmovableBytes: figure(SWAP_SLOT_GPU.unmovableBytes, orphaned, residentBytes),
      swappedBytes: figure(SWAP_SLOT_GPU.swappedBytes),
      wantedBytes: figure(SWAP_SLOT_GPU.wantedBytes),
    };
  });

  const stateOf = (slot: Buffer): number => slot.readUInt32LE(SWAP_SLOT.state);
  const problem = slots.map((slot) => slot.readUInt32LE(SWAP_SLOT.problem)).find(Boolean);
  const waits = slots
    .filter((slot) => stateOf(slot) & SWAP.waiting)
    .map((slot) => read64(slot, SWAP_SLOT.waitingSinceNs));
  const mostBytes = grants.reduce((total, grant) => total + mostBytesOf(grant), 0);
  return {
    changes: read64(header, SWAP_USAGE.changes),
    gpus,
    processCount: slots.length,
    any: flagsOf(slots.reduce((bits, slot) => bits | stateOf(slot), 0)),
    all: flagsOf(slots.reduce((bits, slot) => bits & stateOf(slot), ~0)),
    problem: problem === undefined ? undefined : (SWAP_PROBLEMS[problem - 1] ?? "unknown"),
    waitingSinceNs: waits.length > 0 ? Math.min(Date.now() * 1e6, ...waits) : undefined,
    agentSeenNs: Math.min(Date.now() * 1e6, read64(header, SWAP_USAGE.agentSeenNs)),
    activeNs: activeNsOf(tables),
    hostBytes: Math.min(mostBytes, sum(SWAP_SLOT.hostBytes)),
    waitedSeconds: read64(header, SWAP_USAGE.waitedNs) / 1e9,
    out: totalsAt(header, SWAP_USAGE.out),
    in: totalsAt(header, SWAP_USAGE.in),
  };
}

function mostBytesOf({ highestMemoryBytes, usableBytes }: StoredGrant): number {
  return highestMemoryBytes ?? usableBytes;
}

function flagsOf(bits: number): SwapFlags {
  return {
    paused: (bits & SWAP.paused) !== 0,
    waiting: (bits & SWAP.waiting) !== 0,
    movingOut: (bits & SWAP.movingOut) !== 0,
    movingIn: (bits & SWAP.movingIn) !== 0,
    fromHost: (bits & SWAP.fromHost) !== 0,
  };
}

function totalsAt(header: Buffer, at: number): SwapTotals {
  return {
    moves: read64(header, at + SWAP_TOTALS.moves),
    bytes: read64(header, at + SWAP_TOTALS.bytes),
    seconds: read64(header, at + SWAP_TOTALS.ns) / 1e9,
  };
}
