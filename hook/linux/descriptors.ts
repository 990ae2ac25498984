import { closeSync, constants, openSync } from "node:fs";
import { libcFunction } from "./libc.js";

const SYS_PIDFD_OPEN = 434;
const SYS_PIDFD_GETFD = 438;

const syscall = libcFunction<[number, number, number, number]>(
  "long syscall(long, long, long, long)",
);

/** A descriptor that writes where another process's standard error goes. */
export function openStandardErrorOf(pid: number): number {
  try {
    // Only a true copy reaches a socket, and shares a file's position. It takes Linux 5.6.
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
