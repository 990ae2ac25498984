// Wrappers for mount(2), open_tree(2) and move_mount(2), and SELinux labels for what is mounted.
import { existsSync } from "node:fs";
import { hasErrno, tolerate } from "../base/errors.js";
import { libcFunction } from "./libc.js";

export const MS_RDONLY = 1;
export const MS_NOSUID = 2;
export const MS_NODEV = 4;
const MS_NOEXEC = 8;
/** For mounts that hold nothing but data. */
export const MS_DATA = MS_NOSUID | MS_NODEV | MS_NOEXEC;
const MS_REMOUNT = 32;
const MS_BIND = 4096;
const MS_REC = 16384;
const MS_PRIVATE = 1 << 18;
const MS_SLAVE = 1 << 19;
const MNT_DETACH = 2;
const UMOUNT_NOFOLLOW = 8;

// These two have the same numbers on every architecture, and no wrapper before glibc 2.36.
const SYS_OPEN_TREE = 428;
const SYS_MOVE_MOUNT = 429;
const AT_FDCWD = -100;
const OPEN_TREE_CLONE = 1;
const OPEN_TREE_CLOEXEC = 0o2000000;
const MOVE_MOUNT_EMPTY_PATHS = 0x44;

type Text = string | null;
const mount = libcFunction<[Text, string, Text, number, Text]>(
  "int mount(const char *, const char *, const char *, unsigned long, const char *)",
);
const umount2 = libcFunction<[string, number]>("int umount2(const char *, int)");
const openTree = libcFunction<[number, number, string, number]>(
  "long syscall(long, long, const char *, long)",
  "open_tree",
);
const moveMount = libcFunction<[number, number, string, number, string, number]>(
  "long syscall(long, long, const char *, long, const char *, long)",
  "move_mount",
);
const lsetxattr = libcFunction<[string, string, string, number, number]>(
  "int lsetxattr(const char *, const char *, const char *, size_t, int)",
);

/** `label` is the SELinux context of the container's own files, if it has one. */
export function mountTmpfs(target: string, flags: number, options: string, label?: string): void {
  const context = label && hasSelinux() ? `,context="${label}"` : "";
  mount("gpuslice", target, "tmpfs", flags, options + context);
}

/** Lets a confined container read a file of the host's. */
export function setLabel(path: string, label: string | undefined): void {
  if (!label || !hasSelinux()) return;
  lsetxattr(path, "security.selinux", label, Buffer.byteLength(label), 0);
}

function hasSelinux(): boolean {
  return existsSync("/sys/fs/selinux/enforce");
}

/** Recursive: mounts below the source are included. */
export function bindMount(source: string, target: string): void {
  mount(source, target, null, MS_BIND | MS_REC, null);
}

/** Mounts below the source are left out. */
export function bindMountAlone(source: string, target: string): void {
  mount(source, target, null, MS_BIND, null);
}

/** This one mount neither sends nor receives mounts from now on. */
export function makePrivate(target: string): void {
  mount(null, target, null, MS_PRIVATE, null);
}

/** Sets the flags of this one mount, not of its file system. */
export function setMountFlags(target: string, flags: number): void {
  mount(null, target, null, MS_REMOUNT | MS_BIND | flags, null);
}

/** The namespace goes on receiving the host's mounts, and sends none back. */
export function stopMountPropagation(): void {
  mount(null, "/", null, MS_SLAVE | MS_REC, null);
}

export function unmountIfMounted(target: string): void {
  tolerate(["EINVAL", "ENOENT", "ENOTDIR"], () => umount2(target, MNT_DETACH | UMOUNT_NOFOLLOW));
}

/**
 * A detached bind mount, which can be attached in another namespace. Undefined before Linux 5.2,
 * and where a system-call filter denies the call.
 */
export function cloneMount(path: string): number | undefined {
  return tolerate(["ENOSYS", "EPERM"], () =>
    openTree(SYS_OPEN_TREE, AT_FDCWD, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC),
  );
}

/** Probes with an empty path, since closing a real clone makes the kernel wait for every CPU. */
export function canCloneMounts(): boolean {
  try {
    return cloneMount("") !== undefined;
  } catch (error) {
    return hasErrno(error, "ENOENT");
  }
}

export function attachClone(cloneFd: number, targetFd: number): void {
  moveMount(SYS_MOVE_MOUNT, cloneFd, "", targetFd, "", MOVE_MOUNT_EMPTY_PATHS);
}
