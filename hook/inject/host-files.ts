// Bind-mounts files of the host into another mount namespace.
import { closeSync, type Stats, statSync } from "node:fs";
import { SliceError } from "../base/errors.js";
import { isSameFile } from "../linux/files.js";
import * as mounts from "../linux/mounts.js";
import type { Entry, Rootfs } from "./rootfs.js";

export type HostFile = Readonly<{ path: string; stats: Stats; cloneFd: number | undefined }>;

/** Call this in the host's namespace. What `take` returns is good until `use` ends. */
export function withHostFiles<T>(use: (take: (path: string) => HostFile) => T): T {
  const clones: number[] = [];
  try {
    return use((path) => {
      const stats = statSync(path);
      const cloneFd = mounts.cloneMount(path);
      if (cloneFd !== undefined) clones.push(cloneFd);
      return { path, stats, cloneFd };
    });
  } finally {
    clones.forEach((fd) => closeSync(fd));
  }
}

/** Makes `name` in a directory of our own, and mounts the file on it with exactly these flags. */
export function placeFile(
  rootfs: Rootfs,
  source: HostFile | Entry,
  directory: Entry,
  name: string,
  flags: number,
): void {
  rootfs.makeFile(directory, name);
  const target = rootfs.reopen(directory, name);
  if ("fd" in source) mounts.bindMount(source.path, target.path);
  else if (source.cloneFd !== undefined) mounts.attachClone(source.cloneFd, target.fd);
  else mounts.bindMount(findAgain(rootfs, source).path, target.path);
  mounts.setMountFlags(rootfs.reopen(directory, name).path, flags);
}

/** Without open_tree (before Linux 5.2), the file is found in the namespace's copy of the host's mounts. */
function findAgain(rootfs: Rootfs, { path, stats }: HostFile): Entry {
  const entry = rootfs.openHostPath(path);
  if (entry && isSameFile(entry.stats, stats)) return entry;
  throw new SliceError(
    "HOST_FAULT",
    `${path} is not visible from the container, and this kernel cannot carry a mount there`,
    "make the state directory's mount shared (`mount --make-rshared /`), or use Linux 5.2 or later",
  );
}
