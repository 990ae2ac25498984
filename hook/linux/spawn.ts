// posix_spawn(3). Unlike node:child_process, it does not copy this process's page tables.
import { constants } from "node:fs";
import { libcFunction } from "./libc.js";

const POSIX_SPAWN_SETSID = 0x80;
/** More than posix_spawnattr_t or posix_spawn_file_actions_t takes in glibc. */
const OPAQUE_BYTES = 512;

type Strings = readonly (string | null)[];

const initActions = libcFunction<[Buffer]>("int posix_spawn_file_actions_init(void *)");
const destroyActions = libcFunction<[Buffer]>("int posix_spawn_file_actions_destroy(void *)");
const addDup2 = libcFunction<[Buffer, number, number]>(
  "int posix_spawn_file_actions_adddup2(void *, int, int)",
);
const addOpen = libcFunction<[Buffer, number, string, number, number]>(
  "int posix_spawn_file_actions_addopen(void *, int, const char *, int, int)",
);
const initAttributes = libcFunction<[Buffer]>("int posix_spawnattr_init(void *)");
const setFlags = libcFunction<[Buffer, number]>("int posix_spawnattr_setflags(void *, short)");
const posixSpawn = libcFunction<[Int32Array, string, Buffer, Buffer, Strings, Strings]>(
  "int posix_spawn(void *, const char *, void *, void *, const char **, const char **)",
);

export const waitpid = libcFunction<[number, null, number]>("int waitpid(int, void *, int)");

type SpawnOptions = Readonly<{
  environment: readonly string[];
  /** The child gets `fd` under the number `as`. Its other standard streams are /dev/null. */
  pass: Readonly<{ fd: number; as: number }>;
  inNewSession?: boolean;
}>;

/** `pid` is valid only if `errno` is 0. */
export function spawn(
  path: string,
  argv: readonly string[],
  { environment, pass, inNewSession }: SpawnOptions,
): Readonly<{ errno: number; pid: number }> {
  const [actions, attributes] = [Buffer.alloc(OPAQUE_BYTES), Buffer.alloc(OPAQUE_BYTES)];
  initAttributes(attributes);
  if (inNewSession) setFlags(attributes, POSIX_SPAWN_SETSID);
  initActions(actions);
  addDup2(actions, pass.fd, pass.as);
  for (const fd of [0, 1, 2]) {
    if (fd !== pass.as) addOpen(actions, fd, "/dev/null", constants.O_RDWR, 0);
  }
  const pid = new Int32Array(1);
  const errno = posixSpawn(pid, path, actions, attributes, [...argv, null], [...environment, null]);
  destroyActions(actions);
  return { errno, pid: pid[0] ?? 0 };
}
