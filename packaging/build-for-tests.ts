// Vitest's global set-up. Tests run the built executable, so it is rebuilt first.
import { execFileSync } from "node:child_process";
import { ROOT } from "./build-modules.js";

export default function buildForTests(): void {
  execFileSync("npm", ["run", "--silent", "build"], { cwd: ROOT, stdio: "inherit" });
}
