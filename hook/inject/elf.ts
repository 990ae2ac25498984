// Reads what the hook needs to know from ELF files in an image.
import type { Entry, Rootfs } from "./rootfs.js";

const HEADER = { bytes: 64, class: 4, machine: 18, table: 32, entryBytes: 54, entries: 56 };
const SEGMENT = { bytes: 56, type: 0, offset: 8, size: 32 };
const CLASS_64 = 2;
const PT_INTERP = 3;
const MAX_PATH_BYTES = 4096;
const MACHINE = process.arch === "arm64" ? 183 : 62;

/** Whether this is 64-bit code for the host's own kind of processor. */
export function isNativeElf(rootfs: Rootfs, file: Entry | undefined): boolean {
  return nativeHeader(rootfs, file) !== undefined;
}

/** The loader that a native program names. A static one names none. */
export function interpreterOf(rootfs: Rootfs, file: Entry | undefined): string | undefined {
  const header = nativeHeader(rootfs, file);
  if (header?.readUInt16LE(HEADER.entryBytes) !== SEGMENT.bytes) return undefined;
  const tableBytes = header.readUInt16LE(HEADER.entries) * SEGMENT.bytes;
  const table = rootfs.read(file, Number(header.readBigUInt64LE(HEADER.table)), tableBytes);
  for (let at = 0; at + SEGMENT.bytes <= table.length; at += SEGMENT.bytes) {
    if (table.readUInt32LE(at + SEGMENT.type) !== PT_INTERP) continue;
    const offset = Number(table.readBigUInt64LE(at + SEGMENT.offset));
    const size = Math.min(Number(table.readBigUInt64LE(at + SEGMENT.size)), MAX_PATH_BYTES);
    return rootfs.read(file, offset, size).toString().split("\0")[0];
  }
  return undefined;
}

function nativeHeader(rootfs: Rootfs, file: Entry | undefined): Buffer | undefined {
  const header = rootfs.read(file, 0, HEADER.bytes);
  const isNative =
    header.length === HEADER.bytes &&
    header.toString("latin1", 0, 4) === "\x7fELF" &&
    header[HEADER.class] === CLASS_64 &&
    header.readUInt16LE(HEADER.machine) === MACHINE;
  return isNative ? header : undefined;
}
