/** What the upgrade tests share. */
import type { Host } from "../support/index.js";
import { traces } from "../support/slice-checks.js";

/** The path at which one build replaces the other. */
export const INSTALLED = "/usr/bin/gpuslice";

/** Host-wide files that only 5e56f3d uses. They belong to no slice, and stay in /run until a reboot. */
const EARLIER_CACHES = ["gpus", "published"];

export async function tracesOfSlices(host: Host): Promise<string[]> {
  return (await traces(host)).filter((name) => !EARLIER_CACHES.includes(name));
}
