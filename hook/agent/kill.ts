// Ends one process, and never another that has come to have its PID.
import { readdirSync, readlinkSync } from "node:fs";
import { hasErrno, tolerate } from "../base/errors.js";
import { withFile } from "../linux/files.js";
import { libcFunction } from "../linux/libc.js";
import { isRunning, type ProcessId, readProcFile } from "../linux/processes.js";

const SYS_PIDFD_SEND_SIGNAL = 424; // on every architecture
const SIGKILL = 9;
const GONE = ["ENOENT", "ESRCH"];
const DRIVER_NODE = /\/nvidia(ctl|\d+)\b/;

const sendSignal = libcFunction<[number, number, number, null, number]>(
  "long syscall(long, long, long, void *, long)",
  "pidfd_send_signal",
);

/** Its directory in /proc, once open, stays with the process. False if it had already ended. */
export function killProcess(target: ProcessId): boolean {
  const kill = (directory: number): boolean => {
    if (!isRunning(target)) return false;
    try {
      sendSignal(SYS_PIDFD_SEND_SIGNAL, directory, SIGKILL, null, 0);
    } catch (error) {
      if (!hasErrno(error, "ENOSYS")) throw error;
      process.kill(target.pid, SIGKILL); // before Linux 5.1
    }
    return true;
  };
  return tolerate(GONE, () => withFile(`/proc/${target.pid}`, "r", kill)) ?? false;
}

/** A process that holds GPU memory has one of the driver's devices open or mapped. */
export function hasDriverOpen(pid: number): boolean {
  const directory = `/proc/${pid}/fd`;
  const isDriver = (fd: string): boolean =>
    DRIVER_NODE.test(tolerate(GONE, () => readlinkSync(`${directory}/${fd}`)) ?? "");
  return (
    (tolerate(GONE, () => readdirSync(directory)) ?? []).some(isDriver) ||
    DRIVER_NODE.test(readProcFile(pid, "maps") ?? "")
  );
}
