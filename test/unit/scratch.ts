import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { onTestFinished } from "vitest";

/** A directory that goes when the test ends, or at `when`. */
export function scratchDir(when: (tidy: () => void) => void = onTestFinished): string {
  const directory = mkdtempSync(join(tmpdir(), "gpuslice-"));
  when(() => rmSync(directory, { recursive: true, force: true }));
  return directory;
}
