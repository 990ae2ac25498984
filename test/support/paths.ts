/** Where the tests find what was built. */
import { execFileSync } from "node:child_process";
import { mkdirSync } from "node:fs";
import { homedir, machine } from "node:os";
import { join, resolve } from "node:path";

export const ROOT = join(import.meta.dirname, "..", "..");
/** The executable under test: this checkout's build, unless the variable names another. */
export const GPUSLICE = resolve(
  process.env.GPUSLICE_TEST_EXECUTABLE || join(ROOT, "dist/gpuslice"),
);
export const NATIVE = join(ROOT, "build", "native");
export const SIM = join(ROOT, "build", "sim");
/** Where each setup.sh keeps what it downloads or builds. */
export const CACHE = process.env.GPUSLICE_TEST_CACHE ?? join(homedir(), ".cache/gpuslice-tests");
/** The executable that upgrades start from. setup.sh builds it. */
export const EARLIER = resolve(
  process.env.GPUSLICE_TEST_EARLIER || join(CACHE, "gpuslice-5e56f3d/gpuslice"),
);
export const LIBRARIES = `/usr/lib/${machine()}-linux-gnu`;

let built = false;

/** Builds the simulated driver and the fake libraries. A lock serializes concurrent test files. */
export function buildSim(): void {
  if (built) return;
  mkdirSync(SIM, { recursive: true });
  execFileSync("flock", [SIM, "make", "-s", "-j2", "-C", join(ROOT, "test", "sim"), `OUT=${SIM}`]);
  built = true;
}
