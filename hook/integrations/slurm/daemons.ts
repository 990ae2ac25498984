// Finds a job's other slurmstepd processes, and through them the host's mount namespace.
import { type Stats, statSync } from "node:fs";
import { tolerate } from "../../base/errors.js";
import { isSameFile } from "../../linux/files.js";
import { inMountNamespace } from "../../linux/namespaces.js";
import { realUidOf } from "../../linux/ownership.js";
import * as proc from "../../linux/processes.js";

/** Any program can set this process title, so the process must also belong to root. */
export function isStepDaemon(pid: number, job: string, step: "batch" | "extern"): boolean {
  const title = proc.readProcFile(pid, "cmdline") ?? "";
  return title.startsWith(`slurmstepd: [${job}.${step}`) && realUidOf(pid) === 0;
}

/**
 * Slurm can start a step's slurmstepd in the job's mount namespace (EntireStepInNS), from which the
 * slice's mounts would not reach the host. The extern step's stays in the host's. Returns that one,
 * if `daemon` is elsewhere. Root in a container can set a title too, so the executable must match.
 */
export function findHostDaemon(
  daemon: number,
  extern: readonly number[],
): proc.ProcessId | undefined {
  const executableOf = (pid: number): Stats | undefined =>
    tolerate(proc.GONE_OR_HIDDEN, () => statSync(`/proc/${pid}/exe`));
  const found = extern.find(
    (pid) =>
      proc.namespaceOf(pid, "mnt") !== proc.namespaceOf(daemon, "mnt") &&
      proc.namespaceOf(pid, "pid") === proc.namespaceOf(daemon, "pid") &&
      isSameFile(executableOf(pid), executableOf(daemon)),
  );
  return found === undefined ? undefined : proc.identify(found);
}

/** `hostDaemon` is from `findHostDaemon`. Without one, the action runs where this process is. */
export function inHostMounts<T>(hostDaemon: proc.ProcessId | undefined, action: () => T): T {
  return hostDaemon && proc.isRunning(hostDaemon)
    ? inMountNamespace(hostDaemon.pid, action)
    : action();
}
