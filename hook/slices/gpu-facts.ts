// Asks the driver for as much as the decision on one request needs, and no more.
import { startQuery } from "../gpu/inventory.js";
import type { Config } from "../policy/config.js";
import { needsCandidates } from "../policy/decide.js";
import { selectionOf, type Workload } from "../policy/demand.js";
import { listSlices } from "../store/listing.js";
import { hasQueueMarker } from "../store/queue-files.js";
import { startReadingCandidates } from "./candidates.js";
import type { GpuFacts } from "./queue.js";

/** Returns at once, with a function that waits for the driver's answer. */
export function startReadingGpus(
  config: Config,
  workload: Pick<Workload, "kind" | "request">,
): () => GpuFacts {
  if (!needsCandidates(workload, config)) {
    const readReport = startQuery(config.nvmlLibrary, "inventory");
    return () => ({ inventory: readReport().inventory });
  }
  // Waiting slices are placed with the same figures, so their numbers of GPUs count too.
  const listed = hasQueueMarker(config.stateDir) ? listSlices(config.stateDir) : undefined;
  const { select } = selectionOf(workload, config);
  const counts = [
    "count" in select ? select.count : 1,
    ...(listed ?? []).map(({ waiting }) => waiting?.count ?? 1),
  ];
  const withDistances = counts.some((count) => count > 1);
  return startReadingCandidates(config, { withDistances, listed });
}
