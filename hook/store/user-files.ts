// How a slice that the agent made for a user is reached by that user, and how its processes show that
// they still need it. Only that user can open its usage file for writing, so a write lock on the file
// is theirs. Anyone can see such a lock.
import { constants, mkdirSync, openSync } from "node:fs";
import { hasErrno, SliceError, tolerate } from "../base/errors.js";
import { letOneUserEnter } from "../linux/acl.js";
import { withFile } from "../linux/files.js";
import { isWriteLocked, tryWriteLockByte } from "../linux/locks.js";
import { bindMount } from "../linux/mounts.js";
import { realUidOf } from "../linux/ownership.js";
import { allPids, readProcFile } from "../linux/processes.js";
import { slicePaths } from "./paths.js";
import { viewedUsagePath } from "./propagation.js";
import type { Slice } from "./records.js";
import { USAGE } from "./region.js";

/** Past the end of the file, where the limiter locks nothing. */
const CALLERS_BYTE = USAGE.size;

/** The directory stays root's: root removes it later, and must find nothing of the user's in it. */
export function exposeToUser(stateDir: string, key: string, uid: number): void {
  const paths = slicePaths(stateDir, key);
  mkdirSync(paths.user, { mode: 0o700 });
  try {
    letOneUserEnter(paths.user, uid);
  } catch (cause) {
    if (!hasErrno(cause, "ENOTSUP")) throw cause;
    const problem = `the file system of ${stateDir} has no access control lists, which slices without root need`;
    const remedy = "ask the administrator to put stateDir on a tmpfs";
    throw new SliceError("HOST_FAULT", problem, remedy, { cause });
  }
  mkdirSync(paths.userMount, { mode: 0o755 });
  bindMount(paths.private, paths.userMount);
}

/** Where whoever injects the slice finds its usage file. */
export function writableUsagePath(stateDir: string, { key, uid }: Slice): string {
  const paths = slicePaths(stateDir, key);
  return uid === undefined ? paths.usage : `${paths.userMount}/usage`;
}

/** Returns a descriptor. The lock lasts until that is closed in every process that inherited it. */
export function takeCallersLock(stateDir: string, slice: Slice): number {
  const fd = openSync(writableUsagePath(stateDir, slice), "r+");
  tryWriteLockByte(fd, CALLERS_BYTE);
  return fd;
}

export function isCallersLockHeld(stateDir: string, slice: Slice): boolean {
  return isUsageLocked(stateDir, slice, CALLERS_BYTE);
}

/**
 * Whether a command that has ended left processes behind in its slice: with the caller's lock, with GPU
 * memory, which locks a slot, or with the limiter loaded. Only root and that user can see the last.
 */
export function hasRemainingProcess(stateDir: string, slice: Slice): boolean {
  const isInIt = (pid: number): boolean =>
    realUidOf(pid) === slice.uid && preloadedKeyOf(pid) === slice.key;
  return isUsageLocked(stateDir, slice, 0) || allPids().some(isInIt);
}

/** inject/preload.ts puts the key in the path of the limiter. A process can fake that, so check whose it is. */
export function preloadedKeyOf(pid: number): string | undefined {
  const limiter = /\/gpuslice-run-\d+-\d+-\d+-([0-9a-f]{8})-\w+\/lib\//;
  return limiter.exec(readProcFile(pid, "maps") ?? "")?.[1];
}

function isUsageLocked(stateDir: string, slice: Slice, fromByte: number): boolean {
  const flags = constants.O_RDONLY | constants.O_NONBLOCK;
  const check = (): boolean =>
    withFile(viewedUsagePath(stateDir, slice), flags, (fd) => isWriteLocked(fd, fromByte, 0));
  return tolerate(["ENOENT", "EACCES", "EAGAIN"], check) ?? false;
}
