// File attributes, as chattr(1) sets them.
import { tolerate } from "../base/errors.js";
import { withFile } from "./files.js";
import { libcFunction } from "./libc.js";

const FS_IOC_SETFLAGS = 0x40086602;
const FS_APPEND_FL = 0x20;

const ioctl = libcFunction<[number, number, Int32Array]>("int ioctl(int, unsigned long, void *)");

/** False if the file system has no such attribute, or this process lacks CAP_LINUX_IMMUTABLE. */
export function tryMakeAppendOnly(path: string): boolean {
  const set = (fd: number): number => ioctl(fd, FS_IOC_SETFLAGS, Int32Array.of(FS_APPEND_FL));
  return tolerate(["ENOTTY", "ENOTSUP", "EPERM", "EACCES"], () => withFile(path, "r", set)) === 0;
}
