// GPUs that a job holds whole, with no slice. Placement avoids them; admission does not count them.
import type { ProcessId } from "../linux/processes.js";
import type { Config } from "../policy/config.js";
import type { HostGpu } from "../policy/types.js";
import { listWholeGpus, markWholeGpus } from "../store/whole-gpus.js";

/** `gpus` are UUIDs, indexes or device nodes. They are held until the last of `holders` ends. */
export function holdWholeGpus(
  config: Config,
  holders: readonly ProcessId[],
  gpus: readonly string[],
): void {
  if (gpus.length > 0) markWholeGpus(config.stateDir, holders, gpus);
}

/** Reads the markers once, and returns a test for each GPU. */
export function heldWhole(config: Config): (gpu: HostGpu) => boolean {
  const names = listWholeGpus(config.stateDir);
  return ({ uuid, index, minor }) =>
    [uuid, String(index), `/dev/nvidia${minor}`].some((name) => names.has(name));
}
