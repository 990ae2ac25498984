// Tells whether the GPUs may have changed, without the cost of starting NVML.
import { readdirSync, statSync } from "node:fs";

const DRIVER = "/proc/driver/nvidia";

/**
 * A line for each GPU, which stays the same only while the driver keeps that GPU running. A reset,
 * which a change of its memory's size needs, and a new driver both make its interrupts anew, and
 * sysfs does not use an inode again (open module 535 to 595: nv_start_device).
 *
 * Undefined if that cannot be told: a GPU is not running, or there are MIG instances.
 */
export function driverStamp(): string[] | undefined {
  try {
    return hasMigInstances() ? undefined : readdirSync(`${DRIVER}/gpus`).map(stampOf);
  } catch {
    return undefined;
  }
}

function stampOf(address: string): string {
  const directory = `/sys/bus/pci/devices/${address}/msi_irqs`;
  const [interrupt] = readdirSync(directory);
  if (interrupt === undefined) throw new Error(`${address} is not running`);
  return `${address} ${statSync(`${directory}/${interrupt}`).ino}`;
}

function hasMigInstances(): boolean {
  return readdirSync(`${DRIVER}/capabilities`)
    .filter((name) => /^gpu\d+$/.test(name))
    .some((name) => readdirSync(`${DRIVER}/capabilities/${name}/mig`).length > 0);
}
