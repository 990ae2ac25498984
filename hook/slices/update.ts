// Changes a running slice: its limits, or what its record says of its owner.
import { SliceError } from "../base/errors.js";
import { quote } from "../base/text.js";
import { checkAdmission } from "../policy/admission.js";
import type { Config } from "../policy/config.js";
import { changeGrants, type Liftable } from "../policy/grants.js";
import type { Request } from "../policy/request/request.js";
import type { Grant } from "../policy/types.js";
import type { Owner, Slice } from "../store/records.js";
import { inTransaction } from "./transaction.js";

/**
 * Changes the settings that the request mentions, and takes the limit off those in `lifted`.
 * Running processes follow at once.
 */
export function updateSlice(
  config: Config,
  target: Slice,
  request: Request,
  lifted: readonly Liftable[] = [],
): Slice {
  return inTransaction(config, (transaction) => {
    const slice = transaction.slices.find(({ key }) => key === target.key);
    if (!slice) {
      const problem = `the slice of ${quote(target.name)} has ended`;
      throw new SliceError("NOT_FOUND", problem, "`gpuslice ps` lists those that run");
    }
    const wanted = changeGrants(slice.gpus, request, lifted, config);
    const others = transaction.slices.filter((other) => other !== slice);
    if (wanted.some((grant, at) => isRaised(grant, slice.gpus[at]))) transaction.checkAllRecorded();
    checkAdmission({ wanted, held: slice.gpus, others, alternatives: [], policy: config });
    const gpus = wanted.map((grant) => {
      const { memoryBytes: now, highestMemoryBytes: before } = grant;
      const highestMemoryBytes = now === null || before === null ? null : Math.max(now, before);
      return { ...grant, highestMemoryBytes };
    });
    const updated = transaction.changeLimits(slice, gpus);
    transaction.events.push(["updated", updated]);
    return updated;
  });
}

function isRaised(wanted: Grant, held: Grant | undefined): boolean {
  const resources = ["memoryBytes", "computePercent"] as const;
  return resources.some((key) => (wanted[key] ?? 0) > (held?.[key] ?? 0));
}

/** Does nothing if the slice has ended meanwhile. */
export function updateOwner(
  config: Config,
  key: string,
  change: (slice: Slice) => Partial<Owner>,
): void {
  inTransaction(config, (transaction) => {
    const slice = transaction.slices.find((each) => each.key === key);
    if (slice) transaction.replace({ ...slice, ...change(slice) });
  });
}
