// Bundles the TypeScript: hook/main.ts, and the two programs that it chooses between.
import { build, type BuildOptions, type Plugin } from "esbuild";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setFlagsFromString } from "node:v8";
import { Script } from "node:vm";
import { GENERATED_MODULE, generateModule, ROOT } from "./build-modules.js";

/** Lists every source file that went into the programs, for notices.ts. */
export const BUNDLED_FILES = join(ROOT, "build/executable/bundled-files.txt");
export const LAUNCHER = "main.js";
export const PROGRAMS = ["main-hook.js", "main-cli.js"] as const;

const generatedModules: Plugin = {
  name: "generated-modules",
  setup(bundler): void {
    const namespace = "generated";
    bundler.onResolve({ filter: GENERATED_MODULE }, ({ path }) => ({ path, namespace }));
    bundler.onLoad({ filter: /./, namespace }, ({ path }) => ({
      contents: generateModule(path),
      resolveDir: ROOT,
    }));
  },
};

/** See help-wrap.ts. */
const helpWrap: Plugin = {
  name: "help-wrap",
  setup(bundler): void {
    bundler.onResolve({ filter: /\/string-utils\.js$/ }, ({ importer }) =>
      importer.includes("/cliui/") ? { path: join(ROOT, "packaging/help-wrap.ts") } : undefined,
    );
  },
};

export async function bundle(workDir: string): Promise<void> {
  const options: BuildOptions = {
    outdir: workDir,
    absWorkingDir: ROOT,
    bundle: true,
    platform: "node",
    target: "node20",
    format: "cjs",
    mainFields: ["module", "main"], // jsonc-parser's main file hides its imports from bundlers
    define: {
      "import.meta.url": '"file:///gpuslice"',
      __dirname: '"/"',
      __filename: '"/gpuslice"',
    },
    minifyWhitespace: true,
    minifySyntax: true,
    legalComments: "eof",
    logLevel: "warning",
    plugins: [generatedModules, helpWrap],
  };
  await build({ ...options, entryPoints: [`./hook/${LAUNCHER}`] });
  const { metafile } = await build({
    ...options,
    metafile: true,
    entryPoints: {
      "main-hook": "./hook/integrations/oci/main.ts",
      "main-cli": "./hook/cli/main.ts",
    },
    banner: { js: "(function (require, hookCall) {" },
    footer: { js: "})" },
  });
  writeFileSync(BUNDLED_FILES, Object.keys(metafile.inputs).join("\n"));
}

/**
 * Writes V8's code cache for each program, and returns them as assets. The hook is compiled eagerly
 * (--no-lazy), so that no function is compiled at run time. The flag is reset before the cache is
 * made, because V8 rejects a cache that was made under other flags than its own.
 */
export function writeCodeCaches(workDir: string): Record<string, string> {
  const caches = PROGRAMS.map((filename): [string, string] => {
    const path = join(workDir, filename);
    if (filename === "main-hook.js") setFlagsFromString("--no-lazy");
    const script = new Script(readFileSync(path, "utf8"), { filename });
    setFlagsFromString("--lazy");
    writeFileSync(`${path}.cache`, script.createCachedData());
    return [`${filename}.cache`, `${path}.cache`];
  });
  return Object.fromEntries(caches);
}
