import { copyFileSync, existsSync } from "node:fs";
import { join } from "node:path";
import { GPUSLICE, type Host } from "./index.js";

/** The command that runs gpuslice without root. It is a copy, as the checkout may be root's alone. */
export function asNobody(host: Host) {
  const copy = join(host.dir, "gpuslice");
  if (!existsSync(copy)) copyFileSync(GPUSLICE, copy);
  return ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", copy];
}
