// Runs a program synchronously, with a deadline that holds even if the program cannot be killed.
// Node's spawnSync would wait for ever for a child in uninterruptible sleep.
import { closeSync, readSync } from "node:fs";
import { getSystemErrorName } from "node:util";
import { tolerate } from "../base/errors.js";
import { withEmbeddedFile } from "./embedded.js";
import { sleep } from "./files.js";
import { libcFunction } from "./libc.js";
import { spawn, waitpid } from "./spawn.js";

const O_CLOEXEC = 0o2000000;
const POLLIN = 1;
const WNOHANG = 1;
const NEWLINE = 10;
const EXIT_POLL_MS = 0.05;

const pipe2 = libcFunction<[Int32Array, number]>("int pipe2(void *, int)");
const poll = libcFunction<[Int32Array, number, number]>("int poll(void *, long, int)");

/** The latest child, which may still be ending. */
let unreaped: Readonly<{ pid: number; endMs: number }> | undefined;

/**
 * Starts a program that the executable carries, and returns a function that waits for the first line
 * of its stdout. The deadline counts from that function's call: it then sends SIGKILL and returns
 * undefined. The caller goes on while the child ends. The child has none of our standard streams, so
 * that whoever reads those never waits for it.
 */
export function startEmbedded(
  asset: string,
  argv: readonly string[],
  deadlineMs: number,
): () => string | undefined {
  reapEmbedded();
  const ends = new Int32Array(2);
  pipe2(ends, O_CLOEXEC);
  const [readFd = -1, writeFd = -1] = ends;
  let pid: number;
  try {
    pid = withEmbeddedFile(asset, (path) => start(path, argv, writeFd));
  } catch (error) {
    closeSync(readFd);
    throw error;
  } finally {
    closeSync(writeFd);
  }
  return () => {
    unreaped = { pid, endMs: performance.now() + deadlineMs };
    try {
      const output = readLine(readFd, unreaped.endMs);
      if (output === undefined) reapEmbedded();
      return output;
    } finally {
      closeSync(readFd);
    }
  };
}

/** Call it before exec, or the new program would have a child that it never started. */
export function reapEmbedded(): void {
  if (unreaped && !reap(unreaped.pid, unreaped.endMs)) process.kill(unreaped.pid, "SIGKILL");
  unreaped = undefined;
}

function start(path: string, argv: readonly string[], stdoutFd: number): number {
  const environment = Object.entries(process.env).map(([name, value]) => `${name}=${value}`);
  const { errno, pid } = spawn(path, argv, { environment, pass: { fd: stdoutFd, as: 1 } });
  if (errno !== 0) throw new Error(`${getSystemErrorName(-errno)} from posix_spawn`);
  return pid;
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
  for (let sleepMs = EXIT_POLL_MS; ; sleepMs *= 1.2) {
    if (tolerate(["ECHILD"], () => waitpid(pid, null, WNOHANG)) !== 0) return true;
    const leftMs = endMs - performance.now();
    if (leftMs <= 0) return false;
    sleep(Math.min(sleepMs, leftMs));
  }
}
