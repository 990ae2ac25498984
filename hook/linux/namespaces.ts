// Creates and enters mount namespaces.
import { closeSync, openSync } from "node:fs";
import { O_PATH } from "./files.js";
import { libcFunction } from "./libc.js";
import { stopMountPropagation } from "./mounts.js";

const CLONE_FS = 0x200;
const CLONE_NEWNS = 0x20000;

const unshare = libcFunction<[number]>("int unshare(int)");
const setns = libcFunction<[number, number]>("int setns(int, int)");
const fchdir = libcFunction<[number]>("int fchdir(int)");
const chroot = libcFunction<[string]>("int chroot(const char *)");

/** Descriptors for a mount namespace, a root directory and a working directory. */
type FsContext = Readonly<{ namespace: number; root: number; directory: number }>;

/** Gives this thread a mount namespace of its own, whose mounts the host never sees. */
export function unshareMounts(): void {
  unshare(CLONE_NEWNS);
  stopMountPropagation();
}

/**
 * Runs `action` in the mount namespace and under the root of a process. Only this thread moves, so
 * the action must be synchronous. Its working directory is the host's /proc/self/fd: the relative
 * path "7" is descriptor 7, whatever the namespace has at /proc.
 */
export function inMountNamespace<T>(pid: number, action: () => T): T {
  const opened: number[] = [];
  const open = (path: string, flags: number | string): number => {
    const fd = openSync(path, flags);
    opened.push(fd);
    return fd;
  };
  const contextOf = (owner: string, directory: string): FsContext => ({
    namespace: open(`/proc/${owner}/ns/mnt`, "r"),
    root: open(`/proc/${owner}/root`, O_PATH),
    directory: open(directory, O_PATH),
  });

  try {
    const original = contextOf("self", ".");
    const target = contextOf(String(pid), "/proc/self/fd");
    unshare(CLONE_FS); // setns refuses a thread that shares its root with others
    try {
      enter(target);
      return action();
    } finally {
      enter(original);
    }
  } finally {
    opened.forEach((fd) => closeSync(fd));
  }
}

function enter({ namespace, root, directory }: FsContext): void {
  setns(namespace, CLONE_NEWNS);
  fchdir(root);
  chroot(".");
  fchdir(directory);
}
