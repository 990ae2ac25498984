// Makes dist/gpuslice: the C parts, then the bundled TypeScript, then one executable of both.
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import * as fs from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { buildExecutable } from "./build-executable.js";
import { filesIn, ROOT } from "./build-modules.js";
import { bundle, LAUNCHER, PROGRAMS, writeCodeCaches } from "./build-programs.js";

const WORK_DIR = join(ROOT, "build/executable");
const TARGET = join(ROOT, "dist/gpuslice");

function assetsIn(directory: string, prefix: string): [name: string, path: string][] {
  return filesIn(directory).map((name) => [`${prefix}/${name}`, join(ROOT, directory, name)]);
}

/** Every hook call writes koffi to a temporary file, so it is stripped to make it small. */
function strippedKoffi(): string {
  const koffi = `koffi/build/koffi/linux_${process.arch}/koffi.node`;
  const path = join(WORK_DIR, "koffi.node");
  execFileSync("strip", ["-o", path, createRequire(import.meta.url).resolve(koffi)]);
  return path;
}

function collectAssets(): Record<string, string> {
  return Object.fromEntries([
    ["koffi.node", strippedKoffi()],
    ...PROGRAMS.map((name): [string, string] => [name, join(WORK_DIR, name)]),
    ["gpuslice-agent.service", join(ROOT, "packaging/gpuslice-agent.service")],
    ...assetsIn("build/native", "native"),
    ...assetsIn("native/slurm", "native/slurm"),
    ...assetsIn("oci-config", "oci-config"),
  ]);
}

function fingerprint(assets: Readonly<Record<string, string>>): string {
  const hash = createHash("sha256").update(process.version).update(JSON.stringify(assets));
  const recipes = ["build-executable.ts", "build-programs.ts"].map((name) =>
    join(ROOT, "packaging", name),
  );
  for (const path of [...recipes, join(WORK_DIR, LAUNCHER), ...Object.values(assets)]) {
    hash.update(fs.readFileSync(path));
  }
  return hash.digest("hex");
}

fs.mkdirSync(WORK_DIR, { recursive: true });
fs.mkdirSync(join(ROOT, "dist"), { recursive: true });
execFileSync("make", ["-s", "-C", join(ROOT, "native")], { stdio: "inherit" });
await bundle(WORK_DIR);

const assets = collectAssets();
const stamp = join(WORK_DIR, "fingerprint");
const wanted = fingerprint(assets);
if (!fs.existsSync(TARGET) || !fs.existsSync(stamp) || fs.readFileSync(stamp, "utf8") !== wanted) {
  buildExecutable(LAUNCHER, { ...assets, ...writeCodeCaches(WORK_DIR) }, WORK_DIR, TARGET);
  fs.writeFileSync(stamp, wanted);
}
