// Makes dist/gpuslice: the C parts, then the bundled TypeScript, then one executable of both.
import { build, type Plugin } from "esbuild";
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import * as fs from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { buildExecutable } from "./build-executable.js";
import { GENERATED_MODULE, generateModule, ROOT } from "./build-modules.js";

const WORK_DIR = join(ROOT, "build/executable");
const TARGET = join(ROOT, "dist/gpuslice");
const SCRIPT = "gpuslice.cjs";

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

async function bundle(): Promise<void> {
  await build({
    entryPoints: [join(ROOT, "hook/main.ts")],
    outfile: join(WORK_DIR, SCRIPT),
    absWorkingDir: ROOT,
    bundle: true,
    platform: "node",
    target: "node20",
    format: "cjs",
    mainFields: ["module", "main"], // jsonc-parser's main file hides its imports from bundlers
    define: { "import.meta.url": JSON.stringify("file:///gpuslice") },
    minifyWhitespace: true,
    legalComments: "eof",
    logLevel: "warning",
    plugins: [generatedModules],
  });
}

function filesUnder(directory: string, prefix: string): [name: string, path: string][] {
  const top = join(ROOT, directory);
  if (!fs.existsSync(top)) return [];
  return fs
    .readdirSync(top, { recursive: true, encoding: "utf8" })
    .sort()
    .filter((name) => fs.statSync(join(top, name)).isFile())
    .map((name) => [`${prefix}/${name}`, join(top, name)]);
}

function collectAssets(): Record<string, string> {
  const koffi = `koffi/build/koffi/linux_${process.arch}/koffi.node`;
  return Object.fromEntries([
    ["koffi.node", createRequire(import.meta.url).resolve(koffi)],
    ...filesUnder("build/native", "native"),
    ...filesUnder("native/slurm", "native/slurm"),
    ...filesUnder("oci-config", "oci-config"),
  ]);
}

function fingerprint(assets: Readonly<Record<string, string>>): string {
  const hash = createHash("sha256").update(process.version).update(JSON.stringify(assets));
  for (const path of [join(WORK_DIR, SCRIPT), ...Object.values(assets)]) {
    hash.update(fs.readFileSync(path));
  }
  return hash.digest("hex");
}

fs.mkdirSync(WORK_DIR, { recursive: true });
fs.mkdirSync(join(ROOT, "dist"), { recursive: true });
execFileSync("make", ["-s", "-C", join(ROOT, "native")], { stdio: "inherit" });
await bundle();

const assets = collectAssets();
const stamp = join(WORK_DIR, "fingerprint");
const wanted = fingerprint(assets);
if (!fs.existsSync(TARGET) || !fs.existsSync(stamp) || fs.readFileSync(stamp, "utf8") !== wanted) {
  await buildExecutable(SCRIPT, assets, WORK_DIR, TARGET);
  fs.writeFileSync(stamp, wanted);
}
