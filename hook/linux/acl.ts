// POSIX access control lists, in the form in which the kernel takes them (linux/posix_acl_xattr.h).
import { libcFunction } from "./libc.js";

const VERSION = 2;
const TAG = { owner: 0x01, user: 0x02, group: 0x04, mask: 0x10, other: 0x20 };
const NO_ID = 0xffffffff;
const [RWX, X] = [7, 1];

const lsetxattr = libcFunction<[string, string, Uint32Array, number, number]>(
  "int lsetxattr(const char *, const char *, void *, size_t, int)",
);

/** As `setfacl --set u::rwx,u:UID:x,g::-,o::-` does. That user can pass through, and change nothing. */
export function letOneUserEnter(directory: string, uid: number): void {
  const entry = (tag: number, allowed: number, id = NO_ID): number[] => [tag | (allowed << 16), id];
  const list = Uint32Array.of(
    VERSION,
    ...entry(TAG.owner, RWX),
    ...entry(TAG.user, X, uid),
    ...entry(TAG.group, 0),
    ...entry(TAG.mask, X),
    ...entry(TAG.other, 0),
  );
  lsetxattr(directory, "system.posix_acl_access", list, list.byteLength, 0);
}
