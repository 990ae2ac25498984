// Sends SIGKILL to one process, and never to another that has since been given its PID.
import { hasErrno, tolerate } from "../base/errors.js";
import { withFile } from "./files.js";
import { libcFunction } from "./libc.js";
import { isRunning, type ProcessId } from "./processes.js";

const SYS_PIDFD_SEND_SIGNAL = 424; // on every architecture
const SIGKILL = 9;

const sendSignal = libcFunction<[number, number, number, null, number]>(
  "long syscall(long, long, long, void *, long)",
  "pidfd_send_signal",
);

/**
 * Returns false if the process had already ended. An open /proc/PID directory serves as a pidfd: it
 * keeps referring to the same process even if the PID is reused.
 */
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
  return tolerate(["ENOENT", "ESRCH"], () => withFile(`/proc/${target.pid}`, "r", kill)) ?? false;
}
