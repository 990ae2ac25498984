// Replaces this process with another program, after undoing what Node did to it at start-up.
import { readdirSync, readFileSync, readlinkSync } from "node:fs";
import { constants } from "node:os";
import { tolerate } from "../base/errors.js";
import { reapEmbedded } from "./child.js";
import { libcFunction } from "./libc.js";
import { readProcFile } from "./processes.js";

const F_DUPFD = 0;
const F_SETFD = 2;
const F_GETFL = 3;
const F_SETFL = 4;
const O_NONBLOCK = 0o4000;
const SIG_DFL = 0;
const RLIMIT_NOFILE = 7;
/** Above the numbers that shell scripts redirect. */
const FIRST_SPARE_FD = 100;

const fcntl = libcFunction<[number, number, number]>("int fcntl(int, int, long)");
const signal = libcFunction<[number, number]>("long signal(int, long)");
const execvp = libcFunction<[Buffer, (Buffer | null)[]]>("int execvp(void *, void **)");
const getrlimit = libcFunction<[number, BigUint64Array]>("int getrlimit(int, void *)");
const setrlimit = libcFunction<[number, BigUint64Array]>("int setrlimit(int, void *)");

/** Set by a Node parent for its IPC channel. Node deletes them, taking them to be meant for itself. */
const CONSUMED_VARIABLES = /^(NODE_CHANNEL_FD|NODE_CHANNEL_SERIALIZATION_MODE)=(.*)/s;

let inherited: readonly number[] = [0, 1, 2];
let blockingOutputs: readonly number[] = [1, 2];

/**
 * Records which descriptors this process inherited, so that exec can pass them on: Node marks them
 * all close-on-exec. Call it before anything is opened. At that point Node's own descriptors are
 * its event loops' (epoll, eventfd, io_uring), and the pipes that have both ends after the first of
 * those.
 */
export function noteInheritedDescriptors(): void {
  const open = (tolerate(["ENOENT"], () => readdirSync("/proc/self/fd")) ?? []).flatMap((name) => {
    const target = tolerate(["ENOENT"], () => readlinkSync(`/proc/self/fd/${name}`));
    return target === undefined ? [] : [{ fd: Number(name), target }];
  });
  const loops = open.filter(({ target }) => /^anon_inode:\[(event|io_uring)/.test(target));
  const later = open.filter(({ fd }) => loops.some((loop) => loop.fd <= fd));
  const pipes = later.filter(
    ({ target }) =>
      target.startsWith("pipe:") &&
      [open, later].every((all) => all.filter((each) => each.target === target).length === 2),
  );
  inherited = open.filter((each) => ![...loops, ...pipes].includes(each)).map(({ fd }) => fd);
  blockingOutputs = [1, 2].filter((fd) => {
    const info = tolerate(["ENOENT"], () => readFileSync(`/proc/self/fdinfo/${fd}`, "utf8")) ?? "";
    return (Number.parseInt(/^flags:\s*(\d+)/m.exec(info)?.[1] ?? "0", 8) & O_NONBLOCK) === 0;
  });
}

/** Gives the program that this process executes a copy of the descriptor. */
export function passOnDescriptor(fd: number): void {
  tolerate(["EINVAL"], () => fcntl(fd, F_DUPFD, FIRST_SPARE_FD)); // EINVAL: `ulimit -n` is lower
}

/** Runs the last `count` arguments of this process, byte for byte. Returns only by throwing. */
export function execTrailingArguments(count: number): never {
  const words = readFileSync("/proc/self/cmdline", "latin1").split("\0").slice(0, -1).slice(-count);
  const argv = words.map((word) => Buffer.from(`${word}\0`, "latin1"));

  for (const fd of inherited) tolerate(["EBADF"], () => fcntl(fd, F_SETFD, 0));
  // Node makes a pipe non-blocking as soon as process.stdout or process.stderr is accessed.
  for (const fd of blockingOutputs) fcntl(fd, F_SETFL, fcntl(fd, F_GETFL, 0) & ~O_NONBLOCK);
  signal(constants.signals.SIGPIPE, SIG_DFL);
  signal(constants.signals.SIGXFSZ, SIG_DFL);
  reapEmbedded();
  restoreFileLimit();
  restoreVariables();
  execvp(argv[0] ?? Buffer.alloc(1), [...argv, null]);
  throw new Error("execvp returned");
}

function restoreVariables(): void {
  for (const entry of readProcFile(process.pid, "environ")?.split("\0") ?? []) {
    const [, name, value] = CONSUMED_VARIABLES.exec(entry) ?? [];
    if (name) process.env[name] = value;
  }
}

/** Node raises the soft limit to the hard one. The parent still has the value that it passed on. */
function restoreFileLimit(): void {
  const limits = readProcFile(process.ppid, "limits") ?? "";
  const [, soft, hard] = /^Max open files +(\d+) +(\d+)/m.exec(limits) ?? [];
  const own = new BigUint64Array(2);
  getrlimit(RLIMIT_NOFILE, own);
  if (soft && hard === String(own[1])) setrlimit(RLIMIT_NOFILE, own.with(0, BigInt(soft)));
}
