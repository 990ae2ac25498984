/*
 * The state directory:
 *
 *   agent.sock              Where users without root ask the agent for slices, if `userSlices` is on.
 *   census                  A page of zeros. Slices learn of each other from its locks and futexes.
 *   queue                   Empty. It exists while a slice may be waiting (queue-files.ts).
 *   scanned                 A symbolic link that serves as a marker (scan-marker.ts).
 *   slices/KEY/record.json  Written last and removed first.
 *   slices/KEY/limits       Rewritten in place, since running processes have it mapped.
 *   slices/KEY/view/usage   The usage file through a read-only mount, for anyone to list.
 *   slices/KEY/user/        Only if the agent made the slice for a user, who alone can enter it.
 *   slices/KEY/user/mount/  private/KEY again, for that user (user-files.ts).
 *   spool/                  History entries that are not on disk yet (history/spool.ts).
 *   staging/                A mount point that exists only briefly (propagation.ts).
 *   swapping                Empty. It exists while a slice may be swapping (swap-marker.ts).
 *   whole-gpus/NAME.json    Marks the GPUs of a job that has no slice (whole-gpus.ts).
 *   private/                Only root can enter it.
 *   private/lock
 *   private/agent           Empty. A running agent holds a lock on it.
 *   private/KEY/usage       Writable by whoever can reach it, on a tmpfs of just its size.
 */

export type HostPaths = Readonly<
  Record<
    | "presence"
    | "socket"
    | "queue"
    | "agent"
    | "scanned"
    | "slices"
    | "swapping"
    | "wholeGpus"
    | "private"
    | "lock",
    string
  >
>;

export type SlicePaths = Readonly<
  Record<
    | "directory"
    | "record"
    | "limits"
    | "view"
    | "viewedUsage"
    | "user"
    | "userMount"
    | "private"
    | "usage",
    string
  >
>;

export function hostPaths(stateDir: string): HostPaths {
  return {
    presence: `${stateDir}/census`,
    socket: `${stateDir}/agent.sock`,
    queue: `${stateDir}/queue`,
    agent: `${stateDir}/private/agent`,
    scanned: `${stateDir}/scanned`,
    slices: `${stateDir}/slices`,
    swapping: `${stateDir}/swapping`,
    wholeGpus: `${stateDir}/whole-gpus`,
    private: `${stateDir}/private`,
    lock: `${stateDir}/private/lock`,
  };
}

export function slicePaths(stateDir: string, key: string): SlicePaths {
  const directory = `${stateDir}/slices/${key}`;
  return {
    directory,
    record: `${directory}/record.json`,
    limits: `${directory}/limits`,
    view: `${directory}/view`,
    viewedUsage: `${directory}/view/usage`,
    user: `${directory}/user`,
    userMount: `${directory}/user/mount`,
    private: `${stateDir}/private/${key}`,
    usage: `${stateDir}/private/${key}/usage`,
  };
}
