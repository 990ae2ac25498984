/** Where the tests find what was built. */
import { execFileSync } from "node:child_process";
import { mkdirSync } from "node:fs";
import { homedir, machine } from "node:os";
import { join } from "node:path";

export const ROOT = join(import.meta.dirname, "..", "..");
export const GPUSLICE = join(ROOT, "dist", "gpuslice");
export const NATIVE = join(ROOT, "build", "native");
export const SIM = join(ROOT, "build", "sim");
/** Where each setup.sh keeps its downloads. */
export const CACHE = process.env.GPUSLICE_TEST_CACHE ?? join(homedir(), ".cache/gpuslice-tests");
export const LIBRARIES = `/usr/lib/${machine()}-linux-gnu`;

let built = false;

/** Builds the simulated driver and the stand-ins. Test files that run at once take turns. */
export function buildSim(): void {
  if (built) return;
  mkdirSync(SIM, { recursive: true });
  execFileSync("flock", [SIM, "make", "-s", "-j2", "-C", join(ROOT, "test", "sim"), `OUT=${SIM}`]);
  built = true;
}
