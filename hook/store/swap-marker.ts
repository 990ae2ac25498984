// The file by which the agent learns that a slice swaps, and that it should read the records again.
import { rmSync, statSync } from "node:fs";
import { writeByRename } from "../linux/files.js";
import { hostPaths } from "./paths.js";

/** Each call gives the marker a new revision. The caller holds the state lock. */
export function setSwapMarker(stateDir: string, isSet: boolean): void {
  const { swapping } = hostPaths(stateDir);
  if (isSet) writeByRename(swapping, "", 0o644);
  else rmSync(swapping, { force: true });
}

/** Undefined if the marker is not set. */
export function readSwapMarker(stateDir: string): string | undefined {
  const stats = statSync(hostPaths(stateDir).swapping, { throwIfNoEntry: false });
  return stats && `${stats.ino} ${stats.ctimeMs}`;
}
