// Finds the slices that processes have mounted. This is the kernel's evidence that a slice is in use,
// and it does not depend on the slice's record.
import { realpathSync } from "node:fs";
import { basename, dirname, join, relative } from "node:path";
import { tolerate } from "../base/errors.js";
import { type Mount, parseMount, scanMountTables } from "../linux/mount-tables.js";
import { readProcFile } from "../linux/processes.js";

const LIMITS_FILE = /^(.*\/slices)\/([0-9a-f]{8})\/limits(?:\/\/deleted)?$/;

export type MountedSlice = Readonly<{
  /** One of the processes that have it. */
  pid: number;
  /** "DEVICE PATH" of the `slices` directory that it came from. */
  origin: string;
}>;

export type MountedSlices = Readonly<{
  byKey: ReadonlyMap<string, MountedSlice>;
  /** False if the scan may have missed a process that /proc shows. */
  isComplete: boolean;
}>;

export function findMountedSlices(): MountedSlices {
  const byKey = new Map<string, MountedSlice>();
  const isComplete = scanMountTables((pid, table) => {
    const mounts = (table.includes("/.gpuslice/limits ") ? table.split("\n") : [])
      .filter((line) => line.includes("/.gpuslice"))
      .map(parseMount);
    for (const { root, device, parentId } of mounts) {
      const [, directory, key] = LIMITS_FILE.exec(root) ?? [];
      if (key === undefined || byKey.has(key)) continue;
      if (mounts.some((mount) => mount.id === parentId && isMadeByGpuslice(mount))) {
        byKey.set(key, { pid, origin: `${device} ${directory}` });
      }
    }
  });
  return { byKey, isComplete };
}

/** Any user can mount a limits file in a user namespace, but a tmpfs made there shows that user's uid. */
export function isMadeByGpuslice({ source, superOptions }: Mount): boolean {
  return source === "gpuslice" && !/\buid=/.test(superOptions);
}

/** The origins that this state directory's slices can have, also if it has since been mounted over. */
export function originsOf(stateDir: string): string[] {
  const slices = join(resolveExisting(stateDir), "slices");
  return (readProcFile(process.pid, "mountinfo") ?? "")
    .split("\n")
    .map(parseMount)
    .filter(({ mountPoint }) => mountPoint && `${slices}/`.startsWith(join(mountPoint, "/")))
    .map(({ device, root, mountPoint }) => `${device} ${join(root, relative(mountPoint, slices))}`);
}

/** Resolves symbolic links in as much of the path as exists. */
function resolveExisting(path: string): string {
  const resolved = tolerate(["ENOENT"], () => realpathSync.native(path));
  return resolved ?? join(resolveExisting(dirname(path)), basename(path));
}
