import { execFileSync } from "node:child_process";
import { ROOT } from "./build-modules.js";

/** Vitest's global set-up: tests run on the packed product, so it must be current. */
export default function buildForTests(): void {
  execFileSync("npm", ["run", "--silent", "build"], { cwd: ROOT, stdio: "inherit" });
}
