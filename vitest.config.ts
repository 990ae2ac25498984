import { defineConfig } from "vitest/config";
import { GENERATED_MODULE, generateModule } from "./packaging/build-modules.js";

const PRIVATE = "\0"; // marks an id that no other plugin should look for on disk

export default defineConfig({
  cacheDir: "build/vitest",
  plugins: [
    {
      name: "generated-modules",
      enforce: "pre",
      resolveId: (id) => (GENERATED_MODULE.test(id) ? PRIVATE + id : undefined),
      load: (id) =>
        id.startsWith(PRIVATE) && GENERATED_MODULE.test(id.slice(1))
          ? generateModule(id.slice(1))
          : undefined,
    },
  ],
  test: {
    include: ["test/**/*.test.ts"],
    globalSetup: ["packaging/build-for-tests.ts"],
    testTimeout: 120_000,
    hookTimeout: 300_000,
  },
});
