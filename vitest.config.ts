import { defineConfig, type Plugin, type UserWorkspaceConfig } from "vitest/config";
import { GENERATED_MODULE, generateModule } from "./packaging/build-modules.js";

const PRIVATE = "\0"; // marks an id that no other plugin should look for on disk

/** They measure GPU time, which a busy CPU distorts. They run last, one file at a time. */
const TIMING_TESTS = ["compute", "*-safety", "doctor", "update", "upgrade-interface"].map(
  (name) => `test/**/${name}.test.ts`,
);

const generatedModules: Plugin = {
  name: "generated-modules",
  enforce: "pre",
  resolveId: (id) => (GENERATED_MODULE.test(id) ? PRIVATE + id : undefined),
  load: (id) =>
    id.startsWith(PRIVATE) && GENERATED_MODULE.test(id.slice(1))
      ? generateModule(id.slice(1))
      : undefined,
};

const cacheDir = "build/vitest";

function project(test: UserWorkspaceConfig["test"]): UserWorkspaceConfig {
  return {
    cacheDir,
    plugins: [generatedModules],
    test: { testTimeout: 120_000, hookTimeout: 300_000, ...test },
  };
}

export default defineConfig({
  cacheDir,
  test: {
    globalSetup: ["packaging/build-for-tests.ts"],
    projects: [
      project({ name: "parallel", include: ["test/**/*.test.ts"], exclude: TIMING_TESTS }),
      project({
        name: "timing",
        include: TIMING_TESTS,
        fileParallelism: false,
        setupFiles: ["test/support/keep-cpus-awake.ts"],
        sequence: { groupOrder: 1 },
        provide: { runsAlone: true },
      }),
    ],
  },
});

declare module "vitest" {
  export interface ProvidedContext {
    runsAlone: boolean;
  }
}
