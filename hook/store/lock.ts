// The state lock, which makes one process at a time the only writer of the state directory.
import {
  accessSync,
  chmodSync,
  closeSync,
  constants,
  existsSync,
  mkdirSync,
  openSync,
  statSync,
  truncateSync,
} from "node:fs";
import { dirname } from "node:path";
import { AGENT_START_COMMAND, hasErrno, messageOf, SliceError, tolerate } from "../base/errors.js";
import { quote } from "../base/text.js";
import { sleep, withFile, withoutUmask } from "../linux/files.js";
import { lockHolderOf, tryLockFile } from "../linux/locks.js";
import { isHostRoot } from "../linux/privileges.js";
import { namesOf } from "../linux/processes.js";
import { hostPaths } from "./paths.js";
import { PRESENCE_BYTES } from "./region.js";
import { removeScanMarker } from "./scan-marker.js";

/** A long queue that moves gets more time than one holder that does not. */
const LONGEST_WAIT_MS = 60_000;
const LONGEST_HOLD_MS = 20_000;
const HOLDER_CHECK_MS = 1000;
const LONGEST_SLEEP_MS = 50;

/**
 * Runs `action` as the only writer of the state directory. The lock file is where no other user can
 * open it, and the kernel drops the lock when its holder dies.
 */
export function withStateLock<T>(stateDir: string, action: () => T): T {
  return withLockFile(stateDir, (fd) => {
    acquire(fd, stateDir);
    return action();
  });
}

/** Does nothing if another process has the lock. */
export function withStateLockIfFree(stateDir: string, action: () => void): void {
  withLockFile(stateDir, (fd) => {
    if (tryLockFile(fd)) action();
  });
}

/** Makes the directories and files that do not belong to any slice. */
export function prepareStateDir(stateDir: string): void {
  withLockFile(stateDir, () => undefined);
}

/** Whether this process is not the host's root, and the state directory is not its own either. */
export function isRootless(stateDir: string): boolean {
  if (isHostRoot()) return false;
  let nearest = stateDir;
  while (!existsSync(nearest)) nearest = dirname(nearest);
  try {
    accessSync(nearest, constants.W_OK);
    return false;
  } catch {
    return true;
  }
}

function withLockFile<T>(stateDir: string, use: (fd: number) => T): T {
  try {
    return withoutUmask(() => {
      prepare(stateDir);
      return withFile(hostPaths(stateDir).lock, "r", use);
    });
  } catch (error) {
    throw explain(error, stateDir);
  }
}

/** Makes a directory, or checks that nobody else could have put anything in the one there. */
export function ensureOwnDirectory(path: string, mode: number): void {
  tolerate(["EEXIST"], () => mkdirSync(path, { mode }));
  const stats = statSync(path);
  const user = process.geteuid?.();
  if (stats.uid !== user && !isHostRoot()) {
    throw Object.assign(new Error(`${path} belongs to another user`), { code: "EACCES" });
  }
  if (stats.uid !== user || (stats.mode & 0o022) !== 0) {
    const remedy = `run \`chown ${user} ${path}; chmod ${mode.toString(8)} ${path}\``;
    throw new SliceError("HOST_FAULT", `other users can write to ${path}`, remedy);
  }
  if ((stats.mode & 0o077 & ~mode) !== 0) chmodSync(path, mode);
}

function prepare(stateDir: string): void {
  const paths = hostPaths(stateDir);
  mkdirSync(dirname(stateDir), { recursive: true, mode: 0o755 });
  ensureOwnDirectory(stateDir, 0o755);
  if (!existsSync(paths.slices) || !existsSync(paths.lock)) removeScanMarker(stateDir);
  ensureOwnDirectory(paths.slices, 0o755);
  ensureOwnDirectory(paths.private, 0o700);
  const create = constants.O_RDONLY | constants.O_CREAT;
  closeSync(openSync(paths.presence, create, 0o444));
  // An earlier release made it empty.
  if (statSync(paths.presence).size < PRESENCE_BYTES) truncateSync(paths.presence, PRESENCE_BYTES);
  closeSync(openSync(paths.lock, create, 0o600));
}

function acquire(fd: number, stateDir: string): void {
  const nowMs = (): number => process.uptime() * 1000;
  const startMs = nowMs();
  let [checkedMs, heldSinceMs] = [startMs, startMs];
  let holder: number | undefined;
  for (let sleepMs = 1; !tryLockFile(fd); sleepMs = Math.min(sleepMs * 2, LONGEST_SLEEP_MS)) {
    sleep(sleepMs);
    if (nowMs() - checkedMs < HOLDER_CHECK_MS) continue;
    checkedMs = nowMs();
    const before = holder;
    holder = lockHolderOf(fd);
    if (holder === undefined || holder !== before) heldSinceMs = checkedMs;
    if (checkedMs - heldSinceMs >= LONGEST_HOLD_MS || checkedMs - startMs >= LONGEST_WAIT_MS) {
      throw lockTimeout(stateDir, holder, checkedMs - startMs);
    }
  }
}

function lockTimeout(stateDir: string, holder: number | undefined, waitedMs: number): SliceError {
  const problem = `gave up after waiting ${Math.round(waitedMs / 1000)} s for ${hostPaths(stateDir).lock}`;
  if (holder === undefined) {
    const remedy = "find its holder with `lslocks` on the host, and resume or end it";
    return new SliceError("HOST_FAULT", problem, remedy);
  }
  const who = `process ${holder} ${quote(namesOf(holder)?.name ?? "")}`;
  const remedy = `if it is stopped, resume it with \`kill -CONT ${holder}\`; ending it is safe too`;
  return new SliceError("HOST_FAULT", `${problem}, which ${who} holds`, remedy);
}

function explain(cause: unknown, stateDir: string): unknown {
  if (cause instanceof SliceError) return cause;
  const problem = `cannot change the slices in ${stateDir} (${messageOf(cause)})`;
  if (hasErrno(cause, "EACCES", "EPERM") && !isHostRoot()) {
    const remedy =
      'use sudo; for slices without root, as with a rootless engine, the administrator has to set "userSlices": true ' +
      `in gpuslice's configuration and start the agent with ${AGENT_START_COMMAND}`;
    return new SliceError("NOT_PERMITTED", problem, remedy, { cause });
  }
  const remedy = hasErrno(cause, "ENOSPC", "EDQUOT")
    ? "free some space there, or choose another stateDir in gpuslice's configuration"
    : "stateDir must be a directory in which root may write and mount";
  return new SliceError("HOST_FAULT", problem, remedy, { cause });
}
