/*
 * The state directory:
 *
 *   census                  The one file on which all slices take their locks.
 *   slices/KEY/record.json  Written last and removed first: without it the rest is debris.
 *   slices/KEY/limits       Rewritten in place, since running processes have it mapped.
 *   slices/KEY/view/usage   The usage file through a read-only mount, for anyone to list.
 *   private/                Root's alone.
 *   private/lock
 *   private/gpus            The last inventory; may be missing.
 *   private/published       What the limits files hold; may be missing.
 *   private/KEY/usage       Writable by whoever can reach it, on a tmpfs of just its size.
 */

export type HostPaths = Readonly<
  Record<"census" | "slices" | "private" | "lock" | "gpus" | "published", string>
>;

export type SlicePaths = Readonly<
  Record<"directory" | "record" | "limits" | "view" | "viewedUsage" | "private" | "usage", string>
>;

export function hostPaths(stateDir: string): HostPaths {
  return {
    census: `${stateDir}/census`,
    slices: `${stateDir}/slices`,
    private: `${stateDir}/private`,
    lock: `${stateDir}/private/lock`,
    gpus: `${stateDir}/private/gpus`,
    published: `${stateDir}/private/published`,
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
    private: `${stateDir}/private/${key}`,
    usage: `${stateDir}/private/${key}/usage`,
  };
}
