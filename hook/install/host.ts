// The installers' read-only view of this machine. Unit tests substitute a fake.
import * as fs from "node:fs";
import { dirname, isAbsolute, join, resolve } from "node:path";
import { readAsset } from "../base/assets.js";
import { hasErrno, messageOf, SliceError, tolerate } from "../base/errors.js";
import { readIfExists } from "../linux/files.js";
import { invalidFile } from "./config-file.js";
import type { Host } from "./installer.js";

export const DEFAULT_PREFIX = "/usr/local/libexec/gpuslice";

/** The same as in native/wrapper/settings.c. */
const SYSTEM_DIRECTORIES = [
  "/usr/local/sbin",
  "/usr/local/bin",
  "/usr/sbin",
  "/usr/bin",
  "/sbin",
  "/bin",
];
const UNREACHABLE = ["ENOENT", "ENOTDIR", "EACCES"];

export function thisHost(prefix: string, config: string | undefined): Host {
  return {
    prefix: resolve(prefix),
    config: config === undefined ? undefined : resolve(config),
    executable: () => permanentExecutable(resolve(prefix)),
    asset: readAsset,
    readText,
    list: (directory) => tolerate(UNREACHABLE, () => fs.readdirSync(directory).sort()) ?? [],
    hasProgram: (program) =>
      isAbsolute(program)
        ? isProgram(program)
        : SYSTEM_DIRECTORIES.some((directory) => isProgram(join(directory, program))),
  };
}

/**
 * Engines run the hook as root, so it needs a path that lasts and that only root can write. A
 * packaged executable is used in place, so that upgrades reach it. Any other, such as one in a
 * checkout or under a user's npm prefix, is copied.
 */
function permanentExecutable(prefix: string): ReturnType<Host["executable"]> {
  const running = process.execPath;
  if (SYSTEM_DIRECTORIES.includes(dirname(running)) && fs.statSync(running).uid === 0) {
    return { path: running, changes: [] };
  }
  const path = join(prefix, "gpuslice");
  return { path, changes: [{ path, content: fs.readFileSync(running) }] };
}

function isProgram(path: string): boolean {
  const found = tolerate(UNREACHABLE, () => fs.statSync(path));
  return found !== undefined && found.isFile() && (found.mode & 0o111) !== 0;
}

export function readBytes(path: string): Buffer | undefined {
  try {
    return readIfExists(path);
  } catch (cause) {
    throw fileError("read", path, cause);
  }
}

function readText(path: string): string | undefined {
  const bytes = readBytes(path);
  const text = bytes?.toString();
  if (bytes === undefined || text === undefined || Buffer.from(text).equals(bytes)) return text;
  const line = text.slice(0, text.indexOf("\ufffd")).split("\n").length;
  throw invalidFile(`${path}, line ${line}: not UTF-8`);
}

export function fileError(verb: string, path: string, cause: unknown): SliceError {
  const problem = `cannot ${verb} ${path} (${messageOf(cause)})`;
  if (hasErrno(cause, "EACCES", "EPERM")) {
    return new SliceError("NOT_PERMITTED", problem, "run this command as root", { cause });
  }
  const remedy = "fix that, or choose another path with --file or --prefix";
  return new SliceError("HOST_FAULT", problem, remedy, { cause });
}
