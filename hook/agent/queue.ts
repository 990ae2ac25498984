// The agent's part in the queue: it admits waiting slices as room appears. It keeps nothing in memory,
// so the queue survives its restart.
import { DriverSession } from "../gpu/session.js";
import type { Config } from "../policy/config.js";
import { candidatesOf } from "../slices/candidates.js";
import { advanceQueue, clearMarkerIfEmpty, isQueued } from "../slices/queue.js";
import { checkRoomOfAdmitted } from "../slices/queue-room.js";
import { listSlices } from "../store/listing.js";
import { AgentLock, hasQueueMarker } from "../store/queue-files.js";

export const QUEUE_INTERVAL_MS = 200;

export class QueueServer {
  readonly #lock: AgentLock;
  /** Open only while a slice is waiting. */
  readonly #driver: DriverSession;

  constructor({ stateDir, nvmlLibrary }: Config) {
    this.#lock = new AgentLock(stateDir);
    this.#driver = new DriverSession(nvmlLibrary, "topology");
  }

  /** Call it every QUEUE_INTERVAL_MS. It never waits for the state lock. */
  async serve(config: Config): Promise<void> {
    this.#lock.hold();
    if (!hasQueueMarker(config.stateDir)) {
      this.#driver.close();
      return;
    }
    const slices = listSlices(config.stateDir);
    if (!slices.some((slice) => isQueued(slice))) {
      clearMarkerIfEmpty(config);
      return;
    }
    const report = await this.#driver.read();
    checkRoomOfAdmitted(config, slices, report);
    advanceQueue(config, {
      inventory: report.inventory,
      candidates: candidatesOf(config, report, slices),
    });
  }

  close(): void {
    this.#driver.close();
  }
}
