// The agent's Unix socket, on which users without root ask for slices: one line of JSON each way for
// each connection. Nothing here waits, since the guard and the queue share this event loop.
import { once } from "node:events";
import { existsSync, lstatSync, rmSync } from "node:fs";
import { createServer, type Server, type Socket } from "node:net";
import { SliceError } from "../../base/errors.js";
import { withoutUmask } from "../../linux/files.js";
import { checkSocketPath, type Peer, peerOf } from "../../linux/sockets.js";
import {
  type AgentReply,
  MAX_REQUEST_BYTES,
  parseAgentRequest,
  refusalOf,
} from "../../policy/agent-request.js";
import { isAgentListening } from "../../slices/ask-agent.js";
import { confirmEnd } from "../../slices/history/record.js";
import { releaseSlices } from "../../slices/release.js";
import { readListing } from "../../store/listing.js";
import { prepareStateDir } from "../../store/lock.js";
import { hostPaths, slicePaths } from "../../store/paths.js";
import { readRecord, type Slice } from "../../store/records.js";
import type { LiveConfig } from "../live-config.js";
import { ConnectionLimits, MAX_CONNECTIONS } from "./limits.js";
import type { Task } from "./worker.js";
import { Workers } from "./workers.js";

/** For the whole request, so that sending it slowly gains nothing. */
const REQUEST_DEADLINE_MS = 5000;
const NEWLINE = 0x0a;

export class UserSocket {
  readonly #limits = new ConnectionLimits();
  readonly #workers = new Workers();
  readonly #connections = new Set<Socket>();
  #listening: Readonly<{ server: Server; inode: number }> | undefined;
  /** The users' slices that ran a moment ago, by key. Undefined until the first listing. */
  #running: Map<string, Slice> | undefined;

  constructor(private readonly live: LiveConfig) {}

  /** Call it every second. It follows `userSlices`, and listens again if the state directory was cleared. */
  async follow(): Promise<void> {
    const { userSlices, stateDir } = this.live.current;
    const path = hostPaths(stateDir).socket;
    if (!userSlices) {
      this.close();
      return;
    }
    this.#limits.refresh();
    if (this.#listening && this.#listening.inode === inodeOf(path)) return;
    if (isAgentListening(stateDir)) return; // another agent does
    this.close();
    checkSocketPath(path);
    prepareStateDir(stateDir);
    rmSync(path, { force: true });
    const server = createServer((connection) => void this.#serve(connection));
    server.maxConnections = MAX_CONNECTIONS;
    // Node's writableAll changes the mode after bind(2), and a user who connects in between gets EACCES.
    withoutUmask(() => server.listen(path));
    await once(server, "listening");
    server.on("error", () => undefined); // a failed accept(2) concerns that caller alone
    this.#listening = { server, inode: lstatSync(path).ino };
  }

  /** Users cannot remove their slices. One that has ended counts for nothing, but has mounts and files. */
  removeEndedSlices(): void {
    const config = this.live.current;
    const before = this.#running;
    if (before?.size === 0) return;
    const { live, dead } = readListing(config.stateDir);
    if (dead.length > 0) releaseSlices(config);
    // A slice stays in the map until its files are gone, since the lock may have been taken.
    const stored = [...live, ...dead.flatMap(({ slice }) => slice ?? [])].filter(
      (slice) =>
        slice.uid !== undefined && existsSync(slicePaths(config.stateDir, slice.key).record),
    );
    this.#running = new Map(stored.map((slice) => [slice.key, slice]));
    for (const { key, id, scope = "" } of before?.values() ?? [])
      if (!this.#running.has(key)) confirmEnd(config, id, scope);
  }

  close(): void {
    this.#listening?.server.close();
    this.#listening = undefined;
    for (const connection of this.#connections) connection.destroy();
  }

  async #serve(connection: Socket): Promise<void> {
    const closed = new AbortController();
    this.#connections.add(connection);
    connection.on("error", () => undefined);
    connection.on("close", () => {
      this.#connections.delete(connection);
      closed.abort();
    });
    const reply = await this.#answer(connection, closed.signal).catch(refusalOf);
    // A reply fits in the socket's buffer, so this does not depend on the caller reading it.
    connection.end(`${JSON.stringify(reply)}\n`, () => connection.destroy());
  }

  async #answer(connection: Socket, closed: AbortSignal): Promise<AgentReply> {
    const peer = peerOf(connection);
    const user = this.#limits.userOf(peer.uid);
    closed.addEventListener("abort", this.#limits.admit(user));
    const request = parseAgentRequest(await readLine(connection));
    refuseRoot(peer);
    const task = (): Task => ({ config: this.live.current, peer, request });
    const reply = await this.#workers.run(user, task, closed);
    const slice = "key" in reply && reply.key && readRecord(this.live.current.stateDir, reply.key);
    if (slice && !("unusable" in slice)) this.#running?.set(slice.key, slice);
    return reply;
  }
}

function inodeOf(path: string): number | undefined {
  return lstatSync(path, { throwIfNoEntry: false })?.ino;
}

/** Root in a container that has the socket would otherwise own every process of the host's root. */
function refuseRoot({ uid }: Peer): void {
  if (uid !== 0) return;
  const problem = "the agent makes no slices for root";
  throw new SliceError("NOT_PERMITTED", problem, "run this on the host, where root needs no agent");
}

/** Stops at the first byte past the limit. If more data follows the line, it disconnects the caller. */
function readLine(connection: Socket): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const problem = `no whole request came within ${REQUEST_DEADLINE_MS / 1000} s`;
    const giveUp = (): void => reject(new SliceError("BAD_REQUEST", problem, "try again"));
    // If the agent itself was held up, the timer is due before Node has read what came in time.
    const timer = setTimeout(() => setImmediate(giveUp), REQUEST_DEADLINE_MS);
    connection.once("close", () => {
      clearTimeout(timer);
      giveUp();
    });
    let received = Buffer.alloc(0);
    connection.on("data", function collect(chunk: Buffer) {
      received = Buffer.concat([received, chunk]);
      if (!chunk.includes(NEWLINE) && received.length <= MAX_REQUEST_BYTES) return;
      clearTimeout(timer);
      connection.off("data", collect).once("data", () => connection.destroy());
      resolve(chunk.includes(NEWLINE) ? received.subarray(0, received.indexOf(NEWLINE)) : received);
    });
  });
}
