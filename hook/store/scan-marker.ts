// A marker that the state directory knows of every running slice. Clearing the directory removes the
// marker too, so the search for slices that have lost their records need not run at every start.
// It also names the host's PID namespace, for a host that is itself a container.
import { readlinkSync, symlinkSync, unlinkSync } from "node:fs";
import { tolerate } from "../base/errors.js";
import { processView } from "../linux/process-view.js";
import { bootId } from "../linux/processes.js";
import { hostPaths } from "./paths.js";

/** The PID namespace whose processes were searched in this boot, if any. */
export function readScanMarker(stateDir: string): number | undefined {
  const target = tolerate(["ENOENT", "EINVAL"], () => readlinkSync(hostPaths(stateDir).scanned));
  const [boot, namespace] = target?.split(" ") ?? [];
  return boot === bootId() ? Number(namespace) : undefined;
}

/** A symbolic link is made in one step, and needs no free block. */
export function writeScanMarker(stateDir: string): void {
  removeScanMarker(stateDir);
  symlinkSync(`${bootId()} ${processView().pidNamespace}`, hostPaths(stateDir).scanned);
}

export function removeScanMarker(stateDir: string): void {
  tolerate(["ENOENT"], () => unlinkSync(hostPaths(stateDir).scanned));
}
