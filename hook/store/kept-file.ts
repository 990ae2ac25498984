// The file of a container's kept limits (oci-config/kept.schema.json). It lies in the directory that
// the engine has for that container. So it lasts exactly as long as the container, and nothing piles up.
import { rmSync } from "node:fs";
import validate from "schema:kept";
import { messageOf, SliceError } from "../base/errors.js";
import { readIfExists, writeDurably } from "../linux/files.js";
import type { Kept } from "../policy/kept.js";

export function keptPath(containerDir: string): string {
  return `${containerDir}/gpuslice-kept.json`;
}

/** A file that was copied from another container's directory does not count. */
export function readKept(containerDir: string, id: string): Kept | undefined {
  const path = keptPath(containerDir);
  try {
    const bytes = readIfExists(path);
    if (!bytes) return undefined;
    const parsed: unknown = JSON.parse(bytes.toString());
    if (!validate(parsed)) throw new Error("it is damaged, or from a later version of gpuslice");
    const stored = parsed as Readonly<{ id: string; limits: Kept }>;
    return stored.id === id ? stored.limits : undefined;
  } catch (cause) {
    const problem = `cannot read the kept limits in ${path} (${messageOf(cause)})`;
    const remedy = "remove that file to go back to the container's own request";
    throw new SliceError("HOST_FAULT", problem, remedy, { cause });
  }
}

export function writeKept(containerDir: string, id: string, limits: Kept): void {
  writeDurably(keptPath(containerDir), `${JSON.stringify({ version: 1, id, limits })}\n`);
}

export function removeKept(containerDir: string): void {
  rmSync(keptPath(containerDir), { force: true });
}
