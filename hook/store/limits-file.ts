// The limits file, from which the limiter in a slice's processes learns what they may use.
import { writeSync } from "node:fs";
import { tolerate } from "../base/errors.js";
import { readAt, withFile } from "../linux/files.js";
import { priorityOf, rankOf } from "../policy/priority.js";
import { FRAME_US, planSchedule, type Timing, WHOLE_PPM } from "../policy/schedule.js";
import { allowanceOn, grantsOf, type Reservation } from "../policy/types.js";
import { slicePaths } from "./paths.js";
import { type Raising, withoutRaise } from "./raising.js";
import { GPU_LIMITS, LIMITS, REGION } from "./region.js";

/** What the file takes from a slice's record. */
type Slice = Reservation &
  Readonly<{ key: string; chargeManagedMemory: boolean; raising?: Raising | undefined }>;

/** Fields that this version does not know keep what `before` has. */
export function encodeLimits(slice: Slice, timings: readonly Timing[], before?: Buffer): Buffer {
  const bytes = Buffer.alloc(LIMITS.size, before);
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  const put = (offset: number, value: number): void => view.setUint32(offset, value, true);
  const putBytes = (offset: number, value: number): void =>
    view.setBigInt64(offset, BigInt(Math.floor(value)), true);
  const priority = priorityOf(slice);
  const otherFlags =
    view.getUint32(LIMITS.flags, true) &
    ~(REGION.managedIsFree | REGION.waiting | REGION.hasPriority | REGION.swaps | REGION.suspended);
  put(LIMITS.magic, REGION.limitsMagic);
  put(LIMITS.version, REGION.version);
  put(LIMITS.gpuCount, grantsOf(slice).length);
  put(
    LIMITS.flags,
    otherFlags |
      (slice.chargeManagedMemory ? 0 : REGION.managedIsFree) |
      (slice.waiting ? REGION.waiting : 0) |
      (slice.swap ? REGION.swaps : 0) |
      (slice.swap && slice.state === "suspended" ? REGION.suspended : 0) |
      (priority === "normal" ? 0 : REGION.hasPriority),
  );
  // Without the flag the field is not read. It keeps its value, so that no reader sees a wrong pair.
  if (priority !== "normal") put(LIMITS.priority, rankOf(priority));
  put(LIMITS.frameUs, FRAME_US);
  put(LIMITS.sliceKey, Number.parseInt(slice.key, 16));
  if (slice.swap) {
    put(LIMITS.swapTimeoutMs, slice.swap.timeoutMs);
    putBytes(LIMITS.hostAllowanceBytes, slice.swap.hostAllowanceBytes);
  }
  if (slice.waiting) {
    const { deadline } = slice.waiting;
    const deadlineMs =
      slice.state === "waiting" && deadline !== undefined ? Date.parse(deadline) : 0;
    view.setBigUint64(LIMITS.waitUntilNs, BigInt(deadlineMs) * 1_000_000n, true);
  }
  grantsOf(withoutRaise(slice)).forEach((grant, position) => {
    const { uuid, memoryBytes } = grant;
    const at = LIMITS.gpus + position * GPU_LIMITS.size;
    const timing = timings[position];
    bytes.write(uuid.slice("GPU-".length).replaceAll("-", ""), at + GPU_LIMITS.uuid, 16, "hex");
    putBytes(at + GPU_LIMITS.memoryBytes, memoryBytes ?? -1);
    if (slice.swap) putBytes(at + GPU_LIMITS.allowanceBytes, allowanceOn(slice, grant));
    put(at + GPU_LIMITS.capPpm, timing?.capPpm ?? WHOLE_PPM);
    put(at + GPU_LIMITS.windowStartPpm, timing?.windowStartPpm ?? 0);
    put(at + GPU_LIMITS.quantumUs, timing?.quantumUs ?? 1);
  });
  return bytes;
}

/** Undefined if the file is gone. */
export function readLimits(stateDir: string, key: string): Buffer | undefined {
  const { limits } = slicePaths(stateDir, key);
  return tolerate(["ENOENT"], () => withFile(limits, "r", (fd) => readAt(fd, 0, LIMITS.size)));
}

export function isInForce(stateDir: string, key: string, limits: Buffer): boolean {
  return readLimits(stateDir, key)?.equals(limits) ?? false;
}

/** One write, which a signal cannot divide. */
export function writeLimits(stateDir: string, key: string, limits: Buffer): void {
  withFile(slicePaths(stateDir, key).limits, "r+", (fd) =>
    writeSync(fd, limits, 0, limits.length, 0),
  );
}

/**
 * Brings every slice's file in line with the records, since one slice's cap or weight moves the
 * others' timing. Files are written in place and never truncated: running processes have them mapped.
 */
export function writeAllLimits(stateDir: string, slices: readonly Slice[]): void {
  const schedule = planSchedule(slices);
  slices.forEach((slice, index) => {
    const rewrite = (fd: number): void => {
      const before = readAt(fd, 0, LIMITS.size);
      const after = encodeLimits(slice, schedule[index] ?? [], before);
      if (after.equals(before)) return;
      // Waiting processes go on as soon as the flags say so, so the GPUs' limits are written first.
      if (before.readUInt32LE(LIMITS.flags) & REGION.waiting) {
        const flags = before.subarray(LIMITS.flags, LIMITS.flags + 4);
        writeSync(
          fd,
          Buffer.from(after).fill(flags, LIMITS.flags, LIMITS.flags + 4),
          0,
          after.length,
          0,
        );
      }
      writeSync(fd, after, 0, after.length, 0);
    };
    tolerate(["ENOENT"], () => withFile(slicePaths(stateDir, slice.key).limits, "r+", rewrite));
  });
}
