// Opens another process's standard error for writing.
import { closeSync, constants, openSync } from "node:fs";
import { libcFunction } from "./libc.js";

const SYS_PIDFD_OPEN = 434;
const SYS_PIDFD_GETFD = 438;

const syscall = libcFunction<[number, number, number, number]>(
  "long syscall(long, long, long, long)",
);

export function openStandardErrorOf(pid: number): number {
  try {
    // pidfd_getfd (Linux 5.6) duplicates the descriptor. Reopening it through /proc is second best:
    // that fails for a socket, and does not share a file's offset.
    const pidFd = syscall(SYS_PIDFD_OPEN, pid, 0, 0);
    try {
      return syscall(SYS_PIDFD_GETFD, pidFd, 2, 0);
    } finally {
      closeSync(pidFd);
    }
  } catch {
    const { O_WRONLY, O_APPEND, O_NONBLOCK, O_NOCTTY } = constants;
    return openSync(`/proc/${pid}/fd/2`, O_WRONLY | O_APPEND | O_NONBLOCK | O_NOCTTY);
  }
}
