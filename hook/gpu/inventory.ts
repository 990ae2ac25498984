// Asks the driver once, synchronously. A program with an event loop uses session.ts instead.
import { dirname } from "node:path";
import { runEmbedded } from "../linux/child.js";
import type { Inventory } from "../policy/types.js";
import { type Detail, DRIVER_DEADLINE_MS, DriverStalled, QUERY_ASSET, queryArgv } from "./nvml.js";
import { refuseWsl } from "./platform.js";
import { type DriverReport, parseReport } from "./report.js";

export function readInventory(nvmlLibrary: string | undefined): Inventory {
  return query("inventory", nvmlLibrary).inventory;
}

/** The inventory with each GPU's current figures, from one NVML session. */
export function readDriver(
  nvmlLibrary: string | undefined,
  detail: Exclude<Detail, "inventory"> = "usage",
  meanwhile?: () => void,
): DriverReport {
  return query(detail, nvmlLibrary, meanwhile);
}

function query(
  detail: Detail,
  nvmlLibrary: string | undefined,
  meanwhile?: () => void,
): DriverReport {
  refuseWsl();
  const argv = queryArgv(detail, nvmlLibrary);
  const output = runEmbedded(QUERY_ASSET, argv, DRIVER_DEADLINE_MS, meanwhile);
  if (output === undefined) throw new DriverStalled(DRIVER_DEADLINE_MS);
  return parseReport(output);
}

/** The directory of the driver's libraries, which need not be on the loader's search path. */
export function libraryDirsOf({ nvmlPath }: Inventory): string[] {
  return nvmlPath === undefined ? [] : [dirname(nvmlPath)];
}
