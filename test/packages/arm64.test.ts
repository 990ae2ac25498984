import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { expect, test } from "vitest";
import { describeWith, program, ROOT } from "../support/index.js";
import { scratchDir } from "../unit/scratch.js";

const COMPILER = "aarch64-linux-gnu-gcc";

describeWith([program(COMPILER)], "arm64", () => {
  test("the C parts build with no warning, and need no more than glibc 2.17", () => {
    const out = scratchDir();
    execFileSync("make", [
      "-s",
      "-C",
      join(ROOT, "native"),
      `CC=${COMPILER}`,
      `OUT=${out}`,
      "CFLAGS=-O2 -Werror",
    ]);

    for (const name of ["gpuslice-runtime", "libgpuslice.so", "libnvidia-ml.so.1"]) {
      const headers = execFileSync("readelf", ["-h", "-V", join(out, name)], { encoding: "utf8" });
      expect(headers, name).toContain("AArch64");
      expect(headers, name).not.toMatch(/GLIBC_2\.(?!17\b)/);
    }
  });
});
