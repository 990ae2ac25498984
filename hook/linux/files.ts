// Small synchronous file operations that node:fs lacks, and a blocking sleep.
import {
  closeSync,
  fsyncSync,
  openSync,
  readFileSync,
  readSync,
  renameSync,
  type Stats,
  writeFileSync,
} from "node:fs";
import { dirname } from "node:path";
import { hasErrno, tolerate } from "../base/errors.js";
import { formatBytes } from "../base/units.js";

export const O_PATH = 0o10000000;

const CHUNK_BYTES = 64 * 1024;
const INPUT_WAIT_MS = 10_000;

export function withFile<T>(path: string, flags: number | string, use: (fd: number) => T): T {
  const fd = openSync(path, flags);
  try {
    return use(fd);
  } finally {
    closeSync(fd);
  }
}

export function readIfExists(path: string): Buffer | undefined {
  return tolerate(["ENOENT", "ENOTDIR"], () => readFileSync(path));
}

/** Reads a file or a pipe to its end, and throws as soon as it is longer than `maxBytes`. */
export function readBounded(source: string | number, maxBytes: number): Buffer {
  if (typeof source === "string") return withFile(source, "r", (fd) => readBounded(fd, maxBytes));
  const deadline = Date.now() + INPUT_WAIT_MS;
  const chunks: Buffer[] = [];
  for (let total = 0; total <= maxBytes;) {
    const chunk = Buffer.allocUnsafe(CHUNK_BYTES);
    try {
      const got = readSync(source, chunk);
      if (got === 0) return Buffer.concat(chunks);
      chunks.push(chunk.subarray(0, got));
      total += got;
    } catch (error) {
      if (!hasErrno(error, "EAGAIN") || Date.now() > deadline) throw error;
      sleep(1);
    }
  }
  throw new Error(`it is larger than ${formatBytes(maxBytes)}`);
}

/** Exactly `length` bytes, which are zero past the end of the file. */
export function readAt(fd: number, position: number, length: number): Buffer {
  const bytes = Buffer.alloc(length);
  if (length > 0) readSync(fd, bytes, 0, length, position);
  return bytes;
}

/** Replaces a file atomically. The temporary name is fixed, so writers must hold a lock. */
export function writeByRename(path: string, text: string, mode = 0o666): void {
  writeFileSync(`${path}.new`, text, { mode });
  renameSync(`${path}.new`, path);
}

/** As `writeByRename`, and once it returns the new content also survives a loss of power. */
export function writeDurably(path: string, content: string | Buffer): void {
  withFile(`${path}.new`, "w", (fd) => {
    writeFileSync(fd, content);
    fsyncSync(fd);
  });
  renameSync(`${path}.new`, path);
  withFile(dirname(path), "r", fsyncSync);
}

export function isSameFile(one: Stats | undefined, other: Stats | undefined): boolean {
  return one !== undefined && one.dev === other?.dev && one.ino === other.ino;
}

/** Files that `action` creates get exactly the modes asked for, whatever the inherited umask. */
export function withoutUmask<T>(action: () => T): T {
  const before = process.umask(0);
  try {
    return action();
  } finally {
    process.umask(before);
  }
}

export function sleep(milliseconds: number): void {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, milliseconds);
}
