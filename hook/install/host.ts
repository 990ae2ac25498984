// The installers' read-only view of this machine. Unit tests substitute a fake.
import { spawnSync } from "node:child_process";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { dirname, isAbsolute, join, resolve } from "node:path";
import { readAsset } from "../base/assets.js";
import { hasErrno, messageOf, SliceError, tolerate } from "../base/errors.js";
import { formatBytes, MIB } from "../base/units.js";
import { readBounded } from "../linux/files.js";
import { invalidFile } from "./config-file.js";
import { runningDaemons } from "./daemons.js";
import type { Answer, Daemon, Host } from "./installer.js";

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
const MAX_TEXT_BYTES = 16 * MIB;
const ANSWER_DEADLINE_MS = 10_000;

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
    daemons: runningDaemons,
    run,
    withTemporaryFiles,
  };
}

function run({ program, directory, searchPath }: Daemon, args: readonly string[]): Answer {
  const { status, stdout, stderr, error } = spawnSync(program, args, {
    cwd: directory,
    env: { PATH: searchPath ?? SYSTEM_DIRECTORIES.join(":") },
    encoding: "utf8",
    timeout: ANSWER_DEADLINE_MS,
    killSignal: "SIGKILL",
  });
  if (status === 0) return { output: stdout };
  return { output: "", complaint: error?.message ?? stderr.trim().split("\n").at(-1) };
}

function withTemporaryFiles<T>(texts: readonly string[], use: (paths: string[]) => T): T {
  const directory = fs.mkdtempSync(join(tmpdir(), "gpuslice-"));
  try {
    const pathOf = (index: number): string => join(directory, String(index));
    for (const [index, text] of texts.entries()) fs.writeFileSync(pathOf(index), text);
    return use(texts.map((_, index) => pathOf(index)));
  } finally {
    fs.rmSync(directory, { recursive: true, force: true });
  }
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

/** A device counts as empty, since /dev/null is the usual way to give a program no config. */
export function readBytes(path: string, maxBytes = Infinity): Buffer | undefined {
  try {
    const found = tolerate(["ENOENT", "ENOTDIR"], () => fs.statSync(path));
    if (found === undefined) return undefined;
    if (found.isCharacterDevice()) return Buffer.alloc(0);
    if (!found.isFile()) throw new Error("it is not a regular file");
    if (found.size <= maxBytes) return readBounded(path, maxBytes);
  } catch (cause) {
    throw fileError("read", path, cause);
  }
  throw invalidFile(`${path} is larger than ${formatBytes(maxBytes)}, the limit for such a file`);
}

function readText(path: string, maxBytes = MAX_TEXT_BYTES): string | undefined {
  const bytes = readBytes(path, maxBytes);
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
