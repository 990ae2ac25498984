// Runs users' requests in worker processes, a few at a time, so that no user keeps another waiting long.
import { spawn } from "node:child_process";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { type AgentReply, refusalOf } from "../../policy/agent-request.js";
import type { Task } from "./worker.js";

const MAX_WORKERS = 6;
const MAX_WORKERS_PER_USER = 2;
/** A worker's own waits for the driver, the name service and the lock end sooner, with better messages. */
const DEADLINE_MS = 100_000;

type Queued = Readonly<{ user: string; start: () => void }>;

export class Workers {
  /** The user of each worker that runs. */
  readonly #running: string[] = [];
  readonly #queue = new Set<Queued>();

  /** A request that is withdrawn before its turn is never started, and never answered. */
  run(user: string, task: () => Task, withdrawn: AbortSignal): Promise<AgentReply> {
    return new Promise((resolve) => {
      const start = (): void => {
        this.#running.push(user);
        void runWorker(task())
          .catch(refusalOf)
          .then((reply) => {
            this.#running.splice(this.#running.indexOf(user), 1);
            resolve(reply);
            this.#startNext();
          });
      };
      const queued = { user, start };
      this.#queue.add(queued);
      withdrawn.addEventListener("abort", () => this.#queue.delete(queued));
      this.#startNext();
    });
  }

  /** The oldest request of those whose users have the fewest workers. */
  #startNext(): void {
    if (this.#running.length >= MAX_WORKERS) return;
    const load = ({ user }: Queued): number => this.#running.filter((each) => each === user).length;
    const [next] = [...this.#queue].sort((a, b) => load(a) - load(b));
    if (!next || load(next) >= MAX_WORKERS_PER_USER) return;
    this.#queue.delete(next);
    next.start();
  }
}

/** Killing a worker is safe at any moment, as it is for every writer of the store. */
async function runWorker(task: Task): Promise<AgentReply> {
  // /proc/self/exe is this very version, also after an upgrade has replaced the file.
  const child = spawn("/proc/self/exe", ["agent-worker"], {
    argv0: "gpuslice",
    stdio: ["pipe", "pipe", "inherit"],
  });
  const failed = new Promise<never>((_, reject) => child.on("error", reject));
  failed.catch(() => undefined);
  child.stdin.on("error", () => undefined).end(JSON.stringify(task));
  const finished = new AbortController();
  try {
    const late = sleep(DEADLINE_MS, "", { signal: finished.signal, ref: false });
    const output = await Promise.race([text(child.stdout), failed, late]);
    if (output !== "") return JSON.parse(output) as AgentReply;
    child.kill("SIGKILL");
    throw new Error("its worker process gave no answer");
  } finally {
    finished.abort();
  }
}
