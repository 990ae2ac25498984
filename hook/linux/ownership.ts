// Whose a process is, by the kernel's own rule for who may kill it.
import { closeSync, fstatSync, openSync, statSync } from "node:fs";
import { tolerate } from "../base/errors.js";
import { isSameFile } from "./files.js";
import { libcFunction } from "./libc.js";
import { GONE_OR_HIDDEN, readProcFile } from "./processes.js";

// From ioctl_ns(2), Linux 4.11.
const NS_GET_PARENT = 0xb702;
const NS_GET_OWNER_UID = 0xb704;

const ioctl = libcFunction<[number, number, Uint32Array | null]>(
  "int ioctl(int, unsigned long, void *)",
);

export function realUidOf(pid: number): number | undefined {
  const uid = /^Uid:\t(\d+)/m.exec(readProcFile(pid, "status") ?? "")?.[1];
  return uid === undefined ? undefined : Number(uid);
}

/** It runs as that user, or under any uid in a user namespace of theirs, as rootless containers do. */
export function belongsTo(pid: number, uid: number): boolean {
  return realUidOf(pid) === uid || userNamespaceOwnerOf(pid) === uid;
}

/** Who made the outermost user namespace around the process. Undefined if it is in ours. */
function userNamespaceOwnerOf(pid: number): number | undefined {
  const opened: number[] = [];
  try {
    return tolerate(GONE_OR_HIDDEN, () => {
      const ours = statSync("/proc/self/ns/user");
      const owner = new Uint32Array(1);
      let fd = openSync(`/proc/${pid}/ns/user`, "r");
      // The kernel nests at most 32, and gives EPERM for one that is not below ours.
      for (opened.push(fd); !isSameFile(fstatSync(fd), ours); opened.push(fd)) {
        ioctl(fd, NS_GET_OWNER_UID, owner);
        fd = ioctl(fd, NS_GET_PARENT, null);
      }
      return opened.length > 1 ? owner[0] : undefined;
    });
  } finally {
    opened.forEach((fd) => closeSync(fd));
  }
}
