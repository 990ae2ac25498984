// Joins a script and its assets to a copy of the running Node.
import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";

const SENTINEL_FUSE = "NODE_SEA_FUSE_fce680ab2cc467b6e072b8b5df1996b2";
const ROOM_STEP_BYTES = 4 << 20;
const ROOM_MARK = "gpuslice: room for the program";

export function buildExecutable(
  script: string,
  assets: Readonly<Record<string, string>>,
  workDir: string,
  target: string,
): void {
  const blob = makeBlob(script, assets, workDir);
  const template = nodeWithRoom(blob.length, workDir);
  const image = fs.readFileSync(template);
  blob.copy(image, image.indexOf(ROOM_MARK));
  replaceFile(target, image);
}

function makeBlob(main: string, assets: Readonly<Record<string, string>>, workDir: string): Buffer {
  const settings = {
    main,
    assets,
    output: "sea.blob",
    disableExperimentalSEAWarning: true,
    execArgvExtension: "none", // from Node 24 on, NODE_OPTIONS is then ignored
  };
  fs.writeFileSync(join(workDir, "sea.json"), JSON.stringify(settings));
  execFileSync(process.execPath, ["--experimental-sea-config", "sea.json"], {
    cwd: workDir,
    stdio: "pipe",
  });
  return fs.readFileSync(join(workDir, settings.output));
}

/**
 * Injecting takes postject many seconds, so it is done once, with a blank that later builds fill
 * in. Node ignores whatever follows the end of the blob.
 */
function nodeWithRoom(blobBytes: number, workDir: string): string {
  const roomBytes = Math.ceil(blobBytes / ROOM_STEP_BYTES) * ROOM_STEP_BYTES;
  const template = join(workDir, `node-${process.version}-${process.arch}-${roomBytes}`);
  if (fs.existsSync(template)) return template;

  const draft = `${template}.${process.pid}`;
  execFileSync("strip", ["-o", draft, process.execPath]);
  const room = Buffer.alloc(roomBytes);
  room.write(ROOM_MARK);
  fs.writeFileSync(`${draft}.room`, room);
  // In a process of its own, since it warns of every section name that it cannot place.
  const postject = createRequire(import.meta.url).resolve("postject/dist/cli.js");
  const args = [draft, "NODE_SEA_BLOB", `${draft}.room`, "--sentinel-fuse", SENTINEL_FUSE];
  execFileSync(process.execPath, [postject, ...args], { stdio: "pipe", encoding: "utf8" });
  fs.rmSync(`${draft}.room`);
  fs.renameSync(draft, template);
  return template;
}

function replaceFile(target: string, image: Buffer): void {
  const draft = `${target}.${process.pid}`;
  fs.writeFileSync(draft, image, { mode: 0o755 });
  fs.renameSync(draft, target);
}
