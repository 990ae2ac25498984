// Mounts a tmpfs on a path that the image controls, and makes sure of what is there afterwards.
import { statfsSync } from "node:fs";
import * as mounts from "../linux/mounts.js";
import type { Entry } from "./rootfs.js";

const TMPFS_MAGIC = 0x01021994;
const FEWEST_INODES = 2 ** 20;

/**
 * `find` looks the path up again. Returns the root of the new tmpfs, below which paths are safe to
 * use, or undefined if something else is there by now. The tmpfs is recognized by a random limit on
 * its inodes. Its mount ID would not do: the kernel reuses one as soon as any mount is gone.
 */
export function coverWithTmpfs(
  point: Entry,
  find: () => Entry | undefined,
  {
    flags,
    options,
    label,
  }: Readonly<{ flags: number; options: string; label: string | undefined }>,
): Entry | undefined {
  const inodes = FEWEST_INODES + Math.floor(Math.random() * 2 ** 31);
  mounts.mountTmpfs(point.path, flags, `${options},nr_inodes=${inodes}`, label);
  const found = find();
  if (!found?.stats.isDirectory()) return undefined;
  const { type, files } = statfsSync(found.path);
  return type === TMPFS_MAGIC && files === inodes ? found : undefined;
}
