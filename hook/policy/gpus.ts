// Finds GPUs by the names that people and engines use, and refuses those that cannot be sliced.
import { SliceError } from "../base/errors.js";
import { quote } from "../base/text.js";
import { describeGpu, type HostGpu, type Inventory } from "./types.js";

const OLDEST_DRIVER = 535;
const MIG_DEVICE_NAME = /^(MIG-|\d+:\d+$)/i;

/**
 * The GPUs with these names, in the host's order. A name is "all", an index, a UUID or its start,
 * or a device node such as "/dev/nvidia0".
 */
export function selectGpus(inventory: Inventory, names: readonly string[]): HostGpu[] {
  const chosen = new Set<HostGpu>();
  for (const name of names) {
    if (MIG_DEVICE_NAME.test(name)) throw migRefusal(`${quote(name)} is a MIG device`);
    const found = inventory.gpus.filter((gpu) => hasName(gpu, name));
    if (found.length === 0 || (found.length > 1 && name !== "all")) {
      const problem = `${quote(name)} is not one of the driver's working GPUs`;
      throw new SliceError(
        "NO_GPU",
        [problem, ...inventory.failures].join(", "),
        "`nvidia-smi -L` on the host lists them",
      );
    }
    found.forEach((gpu) => chosen.add(gpu));
  }
  return inventory.gpus.filter((gpu) => chosen.has(gpu));
}

export function hasName({ index, minor, uuid }: HostGpu, name: string): boolean {
  if (["all", String(index), `/dev/nvidia${minor}`].includes(name)) return true;
  return /^GPU-./i.test(name) && uuid.toLowerCase().startsWith(name.toLowerCase());
}

export function checkSupported({ driverVersion }: Inventory, gpus: readonly HostGpu[]): void {
  if (!(Number.parseInt(driverVersion, 10) >= OLDEST_DRIVER)) {
    const problem = `NVIDIA driver ${driverVersion} is too old to be limited`;
    throw new SliceError("UNSUPPORTED_GPU", problem, `upgrade it to ${OLDEST_DRIVER} or later`);
  }
  const mig = gpus.find(({ isMig }) => isMig);
  if (mig) throw migRefusal(`${describeGpu(mig)} is in MIG mode`);
}

function migRefusal(problem: string): SliceError {
  const remedy = "MIG sets its own limits, so drop the request or use a GPU without MIG";
  return new SliceError("UNSUPPORTED_GPU", problem, remedy);
}
