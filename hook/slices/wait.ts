// `gpuslice run --wait`: the command's own process waits for its slice, and needs no agent.
import { SliceError } from "../base/errors.js";
import { readDriver } from "../gpu/inventory.js";
import { sleep } from "../linux/files.js";
import { hostRamBytes } from "../linux/free-memory.js";
import type { Config } from "../policy/config.js";
import { hasExpired, planQueue, queueOf } from "../policy/queue.js";
import { type Candidate, isActive } from "../policy/types.js";
import { listSlices } from "../store/listing.js";
import { isAgentRunning } from "../store/queue-files.js";
import { readRecord, type Slice } from "../store/records.js";
import { readCandidates } from "./candidates.js";
import { advanceQueue } from "./queue.js";
import { awaitsRoom, checkRoomOfAdmitted } from "./queue-room.js";

const POLL_MS = 200;
/** With no agent, the first in the queue also looks at the driver this often, for memory freed outside slices. */
const POLLS_PER_DRIVER_READ = 4;

/**
 * Returns the slice once it is active. `onReason` hears what it waits for, whenever that changes.
 * `serve` is called on each poll, by a caller who may write the store.
 */
export function waitUntilActive(
  stateDir: string,
  key: string,
  onReason: (reason: string) => void,
  serve?: (slice: Slice, poll: number) => void,
): Slice {
  let told: string | undefined;
  for (let poll = 0; ; poll++) {
    const slice = readRecord(stateDir, key);
    if ("unusable" in slice)
      throw new SliceError("NOT_FOUND", "the slice was removed from the queue", "try again");
    if (isActive(slice) && !awaitsRoom(slice)) return slice;
    const reason = slice.waiting?.reason ?? "";
    if (hasExpired(slice, Date.now())) {
      throw new SliceError(
        "OVER_CAPACITY",
        `gave up waiting: ${reason}`,
        "wait longer, or request less",
      );
    }
    if (reason !== told) onReason((told = reason));
    sleep(POLL_MS);
    serve?.(slice, poll);
  }
}

/** Many commands may wait at once, so each asks the driver only if it is likely to be next. */
export function serveUnlessAgentDoes(config: Config, own: Slice, poll: number): void {
  if (isAgentRunning(config.stateDir)) return;
  const [slices, nowMs] = [listSlices(config.stateDir), Date.now()];
  if (slices.some(awaitsRoom)) checkRoomOfAdmitted(config, slices, readDriver(config.nvmlLibrary));
  const candidates = own.gpus.map((gpu): Candidate => ({
    ...gpu,
    unreservedBytes: 0,
    utilizationPercent: 0,
  }));
  const { admitted } = planQueue({
    policy: config,
    slices,
    candidates,
    hostRamBytes,
    nowMs,
  });
  const mayFit = [...admitted.keys()].some(({ key }) => key === own.key);
  const isFirst = queueOf(slices, nowMs)[0]?.key === own.key;
  if (!mayFit && !(isFirst && poll % POLLS_PER_DRIVER_READ === 0)) return;
  advanceQueue(config, readCandidates(config, { withDistances: true, listed: slices }));
}
