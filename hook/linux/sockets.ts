// The two things about Unix sockets that Node lacks: a peer's credentials, and a synchronous client.
import { closeSync, readSync, writeFileSync } from "node:fs";
import type { Socket } from "node:net";
import { SliceError, tolerate } from "../base/errors.js";
import { libcFunction } from "./libc.js";

const AF_UNIX = 1;
const SOCK_STREAM_CLOEXEC = 1 | 0o2000000;
const SOL_SOCKET = 1;
const SO_PEERCRED = 17;
const SO_RCVTIMEO = 20;
const SO_SNDTIMEO = 21;
/** sizeof(sun_path), with the terminating zero. */
const PATH_BYTES = 108;

const socket = libcFunction<[number, number, number]>("int socket(int, int, int)");
const connect = libcFunction<[number, Buffer, number]>("int connect(int, void *, int)");
const setsockopt = libcFunction<[number, number, number, BigInt64Array, number]>(
  "int setsockopt(int, int, int, void *, int)",
);
const getsockopt = libcFunction<[number, number, number, Uint32Array, Uint32Array]>(
  "int getsockopt(int, int, int, void *, void *)",
);

/** As this process's namespaces number them. `pid` is 0 if the peer's PID namespace is not below ours. */
export type Peer = Readonly<{ pid: number; uid: number }>;

/** Who connected, as the kernel recorded it at that moment. */
export function peerOf(connection: Socket): Peer {
  // Node has no public way to a socket's descriptor.
  const { fd } = (connection as unknown as { _handle: { fd: number } })._handle;
  const ucred = new Uint32Array(3);
  getsockopt(fd, SOL_SOCKET, SO_PEERCRED, ucred, Uint32Array.of(ucred.byteLength));
  const [pid = 0, uid = 0] = ucred;
  return { pid, uid };
}

/** Node would cut a longer path short, and listen somewhere else. */
export function checkSocketPath(path: string): void {
  if (Buffer.byteLength(path) < PATH_BYTES) return;
  const problem = `${path} is too long for a socket, whose limit is ${PATH_BYTES - 1} bytes`;
  throw new SliceError("BAD_CONFIG", problem, "choose a shorter stateDir");
}

/**
 * Connects, and gives `use` the descriptor. Returns undefined if nothing listens there. A call that
 * waits longer than the deadline fails with EAGAIN.
 */
export function withConnection<T>(
  path: string,
  deadlineSeconds: number,
  use: (fd: number) => T,
): T | undefined {
  checkSocketPath(path);
  const address = Buffer.alloc(2 + PATH_BYTES);
  address.writeUInt16LE(AF_UNIX);
  address.write(path, 2);
  const fd = socket(AF_UNIX, SOCK_STREAM_CLOEXEC, 0);
  try {
    const timeval = BigInt64Array.of(BigInt(deadlineSeconds), 0n);
    for (const option of [SO_RCVTIMEO, SO_SNDTIMEO])
      setsockopt(fd, SOL_SOCKET, option, timeval, timeval.byteLength);
    const absent = ["ENOENT", "ENOTDIR", "ECONNREFUSED"];
    return tolerate(absent, () => connect(fd, address, address.length)) === 0 ? use(fd) : undefined;
  } finally {
    closeSync(fd);
  }
}

/** Sends a line and returns the answer, which is empty if the other side closed without one. */
export function exchangeLines(fd: number, line: string): string {
  // A server that refuses a connection answers before it has read anything.
  tolerate(["EPIPE", "ECONNRESET"], () => writeFileSync(fd, `${line}\n`));
  return tolerate(["ECONNRESET"], () => readLine(fd)) ?? "";
}

/** With a timeout set, read(2) is not restarted after Ctrl-Z and `fg`, hence EINTR. */
function readLine(fd: number): string {
  const chunks: Buffer[] = [];
  while (!chunks.at(-1)?.includes("\n")) {
    const chunk = Buffer.alloc(4096);
    const length = tolerate(["EINTR"], () => readSync(fd, chunk));
    if (length === 0) return "";
    chunks.push(chunk.subarray(0, length ?? 0));
  }
  return Buffer.concat(chunks).toString();
}
