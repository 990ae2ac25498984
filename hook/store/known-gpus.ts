// The inventory as NVML last gave it. Starting NVML takes as long as all the rest of a hook call.
import { existsSync, readFileSync, statSync } from "node:fs";
import type { Config } from "../policy/config.js";
import { driverStamp } from "../gpu/driver-stamp.js";
import { type Inventory, readInventory } from "../gpu/inventory.js";
import { writeByRename } from "../linux/files.js";
import { bootId } from "../linux/processes.js";
import { withStateLock } from "./lock.js";
import { hostPaths } from "./paths.js";

export function knownInventory(config: Config): Inventory {
  const stamp = driverStamp(); // first, so that a change while NVML is read outdates the note
  if (!stamp) return readInventory(config.nvmlLibrary);

  // Only the executable that wrote the note believes it, so its format is no promise.
  const { ino, ctimeMs } = statSync("/proc/self/exe");
  const heading = `${JSON.stringify([bootId(), ino, ctimeMs, config.nvmlLibrary, stamp])}\n`;
  const known = recall(config.stateDir, heading);
  if (known) return known;

  const inventory = readInventory(config.nvmlLibrary);
  // A device cgroup hides GPUs from NVML, and Hopper leaves MIG mode without a reset.
  if (inventory.gpus.filter(({ isMig }) => !isMig).length === stamp.length) {
    remember(config.stateDir, heading + JSON.stringify(inventory));
  }
  return inventory;
}

function recall(stateDir: string, heading: string): Inventory | undefined {
  try {
    const text = readFileSync(hostPaths(stateDir).gpus, "utf8");
    if (!text.startsWith(heading)) return undefined;
    const inventory = JSON.parse(text.slice(heading.length)) as Inventory;
    // A package upgrade replaces the library under the running driver.
    return inventory.nvmlPath !== undefined && existsSync(inventory.nvmlPath)
      ? inventory
      : undefined;
  } catch {
    return undefined;
  }
}

function remember(stateDir: string, text: string): void {
  try {
    withStateLock(stateDir, () => writeByRename(hostPaths(stateDir).gpus, text, 0o600));
  } catch {
    // Admission comes next, and says what is wrong with the state directory.
  }
}
