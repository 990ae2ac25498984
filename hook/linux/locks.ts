// Advisory file locks: flock(2), and queries of open file description locks (fcntl(2)).
import { fstatSync, readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { tolerate } from "../base/errors.js";
import { isSameFile, withFile } from "./files.js";
import { libcFunction } from "./libc.js";
import { GONE_OR_HIDDEN } from "./processes.js";

const LOCK_EX = 2;
const LOCK_NB = 4;
const F_OFD_GETLK = 36;
const F_OFD_SETLK = 37;
const F_WRLCK = 1;
const F_UNLCK = 2;
const PROT_NONE = 0;
const MAP_SHARED = 1;
const FLOCK = { bytes: 32, type: 0, start: 8, length: 16 }; // struct flock; type 0 is F_RDLCK

const flock = libcFunction<[number, number]>("int flock(int, int)");
const fcntl = libcFunction<[number, number, Buffer]>("int fcntl(int, int, void *)");
const mmap = libcFunction<number[]>("intptr_t mmap(intptr_t, size_t, int, int, int, long)");
const munmap = libcFunction<[number, number]>("int munmap(intptr_t, size_t)");

/** The lock is released when the descriptor is closed, or the process dies. */
export function tryLockFile(fd: number): boolean {
  return tolerate(["EAGAIN", "EINTR"], () => flock(fd, LOCK_EX | LOCK_NB)) !== undefined;
}

/** The PID that has locked this file. Undefined if none has, or it is outside this PID namespace. */
export function lockHolderOf(fd: number): number | undefined {
  const file = fstatSync(fd);
  const hasOpen = (pid: number): boolean =>
    (tolerate(GONE_OR_HIDDEN, () => readdirSync(`/proc/${pid}/fd`)) ?? []).some((name) =>
      isSameFile(
        file,
        tolerate(GONE_OR_HIDDEN, () => statSync(`/proc/${pid}/fd/${name}`)),
      ),
    );
  // The device in /proc/locks is not the one that stat gives on btrfs, so only the inode is matched.
  const entry = new RegExp(`^\\d+: FLOCK +\\w+ +\\w+ +(\\d+) \\w+:\\w+:${file.ino} `, "gm");
  const locks = tolerate(["ENOENT"], () => readFileSync("/proc/locks", "utf8")) ?? "";
  return [...locks.matchAll(entry)].map(([, pid]) => Number(pid)).find(hasOpen);
}

export function isByteWriteLocked(fd: number, offset: number): boolean {
  return isWriteLocked(fd, offset, 1);
}

/** The lock belongs to the open file, so it is inherited along with the descriptor. */
export function tryWriteLockByte(fd: number, offset: number): boolean {
  const lock = rangeOf(offset, 1);
  lock.writeInt16LE(F_WRLCK, FLOCK.type);
  return tolerate(["EAGAIN"], () => fcntl(fd, F_OFD_SETLK, lock)) !== undefined;
}

function rangeOf(offset: number, length: number): Buffer {
  const range = Buffer.alloc(FLOCK.bytes);
  range.writeUInt32LE(offset, FLOCK.start);
  range.writeUInt32LE(length, FLOCK.length);
  return range;
}

/** Whether any byte in the range is. A length of 0 has no end. */
export function isWriteLocked(fd: number, offset: number, length: number): boolean {
  const query = rangeOf(offset, length);
  fcntl(fd, F_OFD_GETLK, query);
  return query.readInt16LE(FLOCK.type) !== F_UNLCK;
}

/** A read lock on the whole file, which any number of processes can hold at once. */
export function tryReadLockFile(fd: number): boolean {
  return (
    tolerate(["EAGAIN"], () => fcntl(fd, F_OFD_SETLK, Buffer.alloc(FLOCK.bytes))) !== undefined
  );
}

/** Whether anyone else holds a lock of either kind on any part of the file. */
export function isLocked(fd: number): boolean {
  const query = Buffer.alloc(FLOCK.bytes);
  query.writeInt16LE(F_WRLCK, FLOCK.type);
  fcntl(fd, F_OFD_GETLK, query);
  return query.readInt16LE(FLOCK.type) !== F_UNLCK;
}

/**
 * Tries whether a lock on a file in the directory outlasts its descriptor while the file is mapped. On
 * overlayfs it does not, as the mapping is of the file underneath. Some network file systems have no
 * locks or no shared mappings at all.
 */
export function mappingKeepsLock(directory: string): boolean {
  const path = `${directory}/lock-probe`;
  const address = withFile(path, "wx+", (fd) =>
    tolerate(["ENOLCK", "ENOSYS", "ENOTSUP", "ENODEV", "EINVAL"], () => {
      tryWriteLockByte(fd, 0);
      return mmap(0, 1, PROT_NONE, MAP_SHARED, fd, 0);
    }),
  );
  const isKept = address !== undefined && withFile(path, "r", isLocked);
  if (address !== undefined) munmap(address, 1);
  rmSync(path);
  return isKept;
}
