import { writeSync } from "node:fs";
import { readAt, withFile } from "../linux/files.js";
import { FRAME_US, type Timing, WHOLE_PPM } from "../policy/schedule.js";
import type { Grant } from "../policy/types.js";
import { GPU_LIMITS, LIMITS, REGION } from "./region.js";

export type Limited = Readonly<{
  key: string;
  chargeManagedMemory: boolean;
  gpus: readonly Grant[];
}>;

/** Fields that this version does not know keep what `before` has. */
export function encodeLimits(slice: Limited, timings: readonly Timing[], before?: Buffer): Buffer {
  const bytes = Buffer.alloc(LIMITS.size, before);
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  const put = (offset: number, value: number): void => view.setUint32(offset, value, true);
  const otherFlags = view.getUint32(LIMITS.flags, true) & ~REGION.managedIsFree;
  put(LIMITS.magic, REGION.limitsMagic);
  put(LIMITS.version, REGION.version);
  put(LIMITS.gpuCount, slice.gpus.length);
  put(LIMITS.flags, otherFlags | (slice.chargeManagedMemory ? 0 : REGION.managedIsFree));
  put(LIMITS.frameUs, FRAME_US);
  put(LIMITS.sliceKey, Number.parseInt(slice.key, 16));
  slice.gpus.forEach(({ uuid, memoryBytes }, place) => {
    const at = LIMITS.gpus + place * GPU_LIMITS.size;
    const timing = timings[place];
    bytes.write(uuid.slice("GPU-".length).replaceAll("-", ""), at + GPU_LIMITS.uuid, 16, "hex");
    view.setBigInt64(at + GPU_LIMITS.memoryBytes, BigInt(memoryBytes ?? -1), true);
    put(at + GPU_LIMITS.capPpm, timing?.capPpm ?? WHOLE_PPM);
    put(at + GPU_LIMITS.windowStartPpm, timing?.windowStartPpm ?? 0);
    put(at + GPU_LIMITS.quantumUs, timing?.quantumUs ?? 1);
  });
  return bytes;
}

/** In place and with no truncation, since running processes have the file mapped. */
export function rewriteLimits(path: string, slice: Limited, timings: readonly Timing[]): void {
  withFile(path, "r+", (fd) => {
    const before = readAt(fd, 0, LIMITS.size);
    const after = encodeLimits(slice, timings, before);
    if (!after.equals(before)) writeSync(fd, after, 0, after.length, 0);
  });
}
