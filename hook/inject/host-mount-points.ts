// The empty mount points that an administrator can put in the host's /etc, or in a volume that is
// mounted at /etc. With them, slices mount on that directory itself and need no mirror of it.
import * as fs from "node:fs";
import { join } from "node:path";
import { SliceError, tolerate } from "../base/errors.js";
import { isSameFile, withoutUmask } from "../linux/files.js";
import { allPids } from "../linux/processes.js";
import { MOUNT_POINTS, SLICE_DIR, SLICE_DIR_NAME } from "./layout.js";

export function missingMountPoints(etc: string): string[] {
  return pathsIn(etc).filter((path) => !fs.lstatSync(path, { throwIfNoEntry: false }));
}

/** The paths to create. */
export function planCreation(etc: string): string[] {
  if (fs.existsSync(join(etc, SLICE_DIR_NAME, "limits"))) {
    const problem = `this runs in a slice, where ${etc} has the slice's mounts`;
    throw new SliceError("BAD_USAGE", problem, "run it outside any slice");
  }
  return missingMountPoints(etc);
}

export function createMountPoint(path: string): void {
  withoutUmask(() => {
    if (path.endsWith(SLICE_DIR_NAME)) fs.mkdirSync(path, { mode: 0o755 });
    else fs.writeFileSync(path, "", { flag: "wx", mode: 0o644 });
  });
}

/**
 * The paths to remove; a file with content is someone else's. Removing a mount point detaches its
 * mounts in every other namespace, which would take the limiter from running slices.
 */
export function planRemoval(etc: string): string[] {
  const stats = fs.statSync(etc);
  const user = allPids().find((pid) => {
    const root = `/proc/${pid}/root`;
    if (!fs.existsSync(`${root}${SLICE_DIR}/limits`)) return false;
    const theirs = tolerate(["ENOENT", "ESRCH"], () => fs.statSync(`${root}/etc`));
    return isSameFile(stats, theirs);
  });
  if (user !== undefined) {
    const problem = `process ${user} is in a slice that uses the mount points in ${etc}`;
    const remedy = "it would lose its limits, so wait for it to end (see `gpuslice ps`)";
    throw new SliceError("NOT_PERMITTED", problem, remedy);
  }
  return pathsIn(etc).filter((path) => {
    const found = fs.lstatSync(path, { throwIfNoEntry: false });
    if (path.endsWith(SLICE_DIR_NAME)) return found?.isDirectory();
    return found?.isFile() && found.size === 0;
  });
}

export function removeMountPoint(path: string): void {
  if (path.endsWith(SLICE_DIR_NAME)) fs.rmdirSync(path);
  else fs.unlinkSync(path);
}

function pathsIn(etc: string): string[] {
  return MOUNT_POINTS.map((name) => join(etc, name));
}
