// Bounds how many connections each user has to the agent's socket, and how fast they make them.
import { SliceError } from "../../base/errors.js";
import { readIfExists } from "../../linux/files.js";

export const MAX_CONNECTIONS = 2048;
export const MAX_CONNECTIONS_PER_USER = 128;
export const BURST = 300;
export const REQUESTS_PER_SECOND = 5;

/** `paidAtMs` is a leaky bucket (GCRA): each connection moves it on by 1 / REQUESTS_PER_SECOND. */
type Use = { connections: number; paidAtMs: number };

type Range = Readonly<{ owner: string; first: number; count: number }>;

export class ConnectionLimits {
  readonly #byUser = new Map<string, Use>();
  #subordinate: readonly Range[] = [];

  /** A user can connect under any of their subordinate uids, so all those count as one. */
  userOf(uid: number): string {
    const range = this.#subordinate.find(({ first, count }) => uid >= first && uid < first + count);
    return range ? `subordinate to ${range.owner}` : String(uid);
  }

  /** Counts a new connection, or throws. Call the result when it has closed. */
  admit(user: string, nowMs = performance.now()): () => void {
    const use = this.#byUser.get(user) ?? { connections: 0, paidAtMs: nowMs };
    const paidAtMs = Math.max(use.paidAtMs, nowMs) + 1000 / REQUESTS_PER_SECOND;
    if (use.connections >= MAX_CONNECTIONS_PER_USER)
      throw tooMany(`${MAX_CONNECTIONS_PER_USER} at a time`);
    if (paidAtMs - nowMs > (BURST * 1000) / REQUESTS_PER_SECOND)
      throw tooMany(`${REQUESTS_PER_SECOND} a second after the first ${BURST}`);
    this.#byUser.set(user, Object.assign(use, { connections: use.connections + 1, paidAtMs }));
    return () => {
      use.connections--;
    };
  }

  /** Forgets the users who are idle, and rereads subuid(5). */
  refresh(nowMs = performance.now(), subuid = readIfExists("/etc/subuid")?.toString() ?? ""): void {
    for (const [user, { connections, paidAtMs }] of this.#byUser)
      if (connections === 0 && paidAtMs <= nowMs) this.#byUser.delete(user);
    this.#subordinate = subuid.split("\n").map((line) => {
      const [owner = "", first, count] = line.split(":");
      return { owner, first: Number(first), count: Number(count) };
    });
  }
}

function tooMany(limit: string): SliceError {
  const problem = `you have made too many requests to the agent, which takes ${limit} from one user`;
  return new SliceError("HOST_FAULT", problem, "try again in a moment");
}
