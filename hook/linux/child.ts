// Runs a program synchronously, with a deadline that holds even if the program cannot be killed.
// Node's spawnSync would wait for ever for a child in uninterruptible sleep. It also copies this
// whole process to start the child, which posix_spawn does not.
import { closeSync, constants, readSync } from "node:fs";
import { getSystemErrorName } from "node:util";
import { tolerate } from "../base/errors.js";
import { withEmbeddedFile } from "./embedded.js";
import { libcFunction } from "./libc.js";

const O_CLOEXEC = 0o2000000;
const POLLIN = 1;
const WNOHANG = 1;
const NEWLINE = 10;
/** sizeof(posix_spawn_file_actions_t) in glibc. */
const FILE_ACTIONS_BYTES = 80;
const EXIT_POLL_MS = 0.05;

type Strings = readonly (string | null)[];

const pipe2 = libcFunction<[Int32Array, number]>("int pipe2(void *, int)");
const poll = libcFunction<[Int32Array, number, number]>("int poll(void *, long, int)");
const waitpid = libcFunction<[number, null, number]>("int waitpid(int, void *, int)");
const initActions = libcFunction<[Buffer]>("int posix_spawn_file_actions_init(void *)");
const destroyActions = libcFunction<[Buffer]>("int posix_spawn_file_actions_destroy(void *)");
const addDup2 = libcFunction<[Buffer, number, number]>(
  "int posix_spawn_file_actions_adddup2(void *, int, int)",
);
const addOpen = libcFunction<[Buffer, number, string, number, number]>(
  "int posix_spawn_file_actions_addopen(void *, int, const char *, int, int)",
);
const posixSpawn = libcFunction<[Int32Array, string, Buffer, null, Strings, Strings]>(
  "int posix_spawn(void *, const char *, void *, void *, const char **, const char **)",
);

/** The latest child, which may still be ending. */
let unreaped: Readonly<{ pid: number; endMs: number }> | undefined;

/**
 * Runs a program that the executable carries, and returns the first line of its stdout. The caller
 * goes on while the child ends. At the deadline it sends SIGKILL and returns undefined. The child has
 * none of our standard streams, so that whoever reads those never waits for it.
 */
export function runEmbedded(
  asset: string,
  argv: readonly string[],
  deadlineMs: number,
): string | undefined {
  reapEmbedded();
  const endMs = performance.now() + deadlineMs;
  const ends = new Int32Array(2);
  pipe2(ends, O_CLOEXEC);
  const [readFd = -1, writeFd = -1] = ends;
  try {
    let pid: number;
    try {
      pid = withEmbeddedFile(asset, (path) => spawn(path, argv, writeFd));
    } finally {
      closeSync(writeFd);
    }
    unreaped = { pid, endMs };
    const output = readLine(readFd, endMs);
    if (output === undefined) reapEmbedded();
    return output;
  } finally {
    closeSync(readFd);
  }
}

/** Call it before exec, or the new program would have a child that it never started. */
export function reapEmbedded(): void {
  if (unreaped && !reap(unreaped.pid, unreaped.endMs)) process.kill(unreaped.pid, "SIGKILL");
  unreaped = undefined;
}

function spawn(path: string, argv: readonly string[], stdoutFd: number): number {
  const environment = Object.entries(process.env).map(([name, value]) => `${name}=${value}`);
  const actions = Buffer.alloc(FILE_ACTIONS_BYTES);
  initActions(actions);
  addDup2(actions, stdoutFd, 1);
  for (const fd of [0, 2]) addOpen(actions, fd, "/dev/null", constants.O_RDWR, 0);
  const pid = new Int32Array(1);
  const errno = posixSpawn(pid, path, actions, null, [...argv, null], [...environment, null]);
  destroyActions(actions);
  if (errno !== 0 || !pid[0]) throw new Error(`${getSystemErrorName(-errno)} from posix_spawn`);
  return pid[0];
}

function readLine(fd: number, endMs: number): string | undefined {
  const chunks: Buffer[] = [];
  for (;;) {
    const leftMs = Math.max(0, Math.ceil(endMs - performance.now()));
    // A struct pollfd: the descriptor, then the events in the low half of the next word.
    const ready = tolerate(["EINTR"], () => poll(Int32Array.of(fd, POLLIN), 1, leftMs));
    if (ready === 0) return undefined;
    if (ready === undefined) continue;
    const chunk = Buffer.allocUnsafe(16_384);
    const length = readSync(fd, chunk);
    chunks.push(chunk.subarray(0, length));
    if (length === 0 || chunk[length - 1] === NEWLINE) return Buffer.concat(chunks).toString();
  }
}

/** A process can still block after it has answered, while the driver releases its files. */
function reap(pid: number, endMs: number): boolean {
  const neverSignalled = new Int32Array(new SharedArrayBuffer(4));
  for (let sleepMs = EXIT_POLL_MS; ; sleepMs *= 1.2) {
    if (tolerate(["ECHILD"], () => waitpid(pid, null, WNOHANG)) !== 0) return true;
    const leftMs = endMs - performance.now();
    if (leftMs <= 0) return false;
    Atomics.wait(neverSignalled, 0, 0, Math.min(sleepMs, leftMs));
  }
}
