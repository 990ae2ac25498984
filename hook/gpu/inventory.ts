// Asks the driver once, synchronously. A program with an event loop uses session.ts instead.
import { dirname } from "node:path";
import { startEmbedded } from "../linux/child.js";
import type { Inventory } from "../policy/types.js";
import { type Detail, DRIVER_DEADLINE_MS, DriverStalled, QUERY_ASSET, queryArgv } from "./nvml.js";
import { refuseWsl } from "./platform.js";
import { type DriverReport, parseReport } from "./report.js";

export function readInventory(nvmlLibrary: string | undefined): Inventory {
  return startQuery(nvmlLibrary, "inventory")().inventory;
}

/** The inventory with each GPU's current figures, from one NVML session. */
export function readDriver(nvmlLibrary: string | undefined): DriverReport {
  return startQuery(nvmlLibrary, "usage")();
}

/**
 * NVML takes about 20 ms to start, and the caller can do other work meanwhile. The function that is
 * returned waits for the report, and must be called only once.
 */
export function startQuery(nvmlLibrary: string | undefined, detail: Detail): () => DriverReport {
  refuseWsl();
  const readLine = startEmbedded(QUERY_ASSET, queryArgv(detail, nvmlLibrary), DRIVER_DEADLINE_MS);
  return () => {
    const line = readLine();
    if (line === undefined) throw new DriverStalled(DRIVER_DEADLINE_MS);
    return parseReport(line);
  };
}

/** The directory of the driver's libraries, which need not be on the loader's search path. */
export function libraryDirsOf({ nvmlPath }: Inventory): string[] {
  return nvmlPath === undefined ? [] : [dirname(nvmlPath)];
}
