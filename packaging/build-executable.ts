// Builds a Node single executable application: a copy of the running Node, with a script and its
// assets embedded.
import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";

const SENTINEL_FUSE = "NODE_SEA_FUSE_fce680ab2cc467b6e072b8b5df1996b2";
const PLACEHOLDER_STEP_BYTES = 4 << 20;
const PLACEHOLDER_MARK = "gpuslice: room for the program";

export function buildExecutable(
  script: string,
  assets: Readonly<Record<string, string>>,
  workDir: string,
  target: string,
): void {
  const blob = makeBlob(script, assets, workDir);
  const template = nodeWithPlaceholder(blob.length, workDir);
  const image = fs.readFileSync(template);
  ignoreNodeOptions(image);
  blob.copy(image, image.indexOf(PLACEHOLDER_MARK));
  // By rename, since a test may be running the old executable.
  fs.writeFileSync(`${target}.${process.pid}`, image, { mode: 0o755 });
  fs.renameSync(`${target}.${process.pid}`, target);
}

/**
 * Before version 24, Node obeys NODE_OPTIONS even in a single executable, and runs the code that it
 * names before any of ours. Only a change to Node itself prevents that: the C string that it passes
 * to getenv is made empty. The variable stays in the environment, for the command of `gpuslice run`.
 */
function ignoreNodeOptions(image: Buffer): void {
  const name = "NODE_OPTIONS\0";
  for (let at = image.indexOf(name); at >= 0; at = image.indexOf(name, at)) image[at] = 0;
}

function makeBlob(main: string, assets: Readonly<Record<string, string>>, workDir: string): Buffer {
  const seaConfig = {
    main,
    assets,
    output: "sea.blob",
    disableExperimentalSEAWarning: true,
    execArgvExtension: "none", // from Node 24 on, NODE_OPTIONS is then ignored
  };
  fs.writeFileSync(join(workDir, "sea.json"), JSON.stringify(seaConfig));
  execFileSync(process.execPath, ["--experimental-sea-config", "sea.json"], {
    cwd: workDir,
    stdio: "pipe",
  });
  return fs.readFileSync(join(workDir, seaConfig.output));
}

/**
 * Injecting takes postject many seconds, so it is done once, with a placeholder that later
 * builds overwrite. Node ignores whatever follows the end of the blob.
 */
function nodeWithPlaceholder(blobBytes: number, workDir: string): string {
  const placeholderBytes = Math.ceil(blobBytes / PLACEHOLDER_STEP_BYTES) * PLACEHOLDER_STEP_BYTES;
  const template = join(workDir, `node-${process.version}-${process.arch}-${placeholderBytes}`);
  if (fs.existsSync(template)) return template;

  const temporary = `${template}.${process.pid}`;
  execFileSync("strip", ["-o", temporary, process.execPath]);
  const placeholder = Buffer.alloc(placeholderBytes);
  placeholder.write(PLACEHOLDER_MARK);
  fs.writeFileSync(`${temporary}.blob`, placeholder);
  // In a process of its own, since it warns of every section name that it cannot place.
  const postject = createRequire(import.meta.url).resolve("postject/dist/cli.js");
  const args = [temporary, "NODE_SEA_BLOB", `${temporary}.blob`, "--sentinel-fuse", SENTINEL_FUSE];
  execFileSync(process.execPath, [postject, ...args], { stdio: "pipe", encoding: "utf8" });
  fs.rmSync(`${temporary}.blob`);
  fs.renameSync(temporary, template);
  return template;
}
