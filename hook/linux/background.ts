// Starts a program that the caller neither waits for nor has as a child.
//
// The caller may be a hook whose runtime waits for its pipes to close, or about to execute a user's
// command. So a shell forks the program and exits, in a new session with no terminal and no pipe.
// posix_spawn does not copy this process's page tables, as node:child_process does.
import { constants } from "node:fs";
import { withFile } from "./files.js";
import { libcFunction } from "./libc.js";

const POSIX_SPAWN_SETSID = 0x80;
/** More than posix_spawnattr_t or posix_spawn_file_actions_t takes in glibc. */
const OPAQUE_BYTES = 512;
/** The descriptor under which the program gets `passedFd`. */
export const PASSED_FD = 3;

/** At shutdown SIGTERM ends the sleep and not the shell, so the program still runs. */
const SCRIPT = '(trap : TERM; [ "$0" = 0 ] || sleep "$0"; exec nice "$@") &';
const ENVIRONMENT = ["PATH=/usr/bin:/bin:/run/current-system/sw/bin", null];

type Strings = (string | null)[];
const initActions = libcFunction<[Buffer]>("int posix_spawn_file_actions_init(void *)");
const destroyActions = libcFunction<[Buffer]>("int posix_spawn_file_actions_destroy(void *)");
const addDup2 = libcFunction<[Buffer, number, number]>(
  "int posix_spawn_file_actions_adddup2(void *, int, int)",
);
const initAttributes = libcFunction<[Buffer]>("int posix_spawnattr_init(void *)");
const setFlags = libcFunction<[Buffer, number]>("int posix_spawnattr_setflags(void *, short)");
const posixSpawn = libcFunction<[Int32Array, string, Buffer, Buffer, Strings, Strings]>(
  "int posix_spawn(void *, const char *, void *, void *, const char **, const char **)",
);
const waitpid = libcFunction<[number, null, number]>("int waitpid(int, void *, int)");

/** Runs `command` at a low priority, after a delay. */
export function startInBackground(
  command: readonly string[],
  delaySeconds: number,
  passedFd: number,
): void {
  const [actions, attributes] = [Buffer.alloc(OPAQUE_BYTES), Buffer.alloc(OPAQUE_BYTES)];
  const pid = new Int32Array(1);
  const argv = ["sh", "-c", SCRIPT, String(delaySeconds), ...command, null];
  initAttributes(attributes);
  setFlags(attributes, POSIX_SPAWN_SETSID);
  const errno = withFile("/dev/null", constants.O_RDWR, (nullFd) => {
    initActions(actions);
    for (const fd of [0, 1, 2]) addDup2(actions, nullFd, fd);
    addDup2(actions, passedFd, PASSED_FD);
    const result = posixSpawn(pid, "/bin/sh", actions, attributes, argv, ENVIRONMENT);
    destroyActions(actions);
    return result;
  });
  if (errno !== 0) throw new Error(`cannot start /bin/sh (errno ${errno})`);
  waitpid(pid[0] ?? 0, null, 0);
}
