// Applies an installer's plan to the file system, or describes it as a diff for --dry-run.
import { createTwoFilesPatch, FILE_HEADERS_ONLY } from "diff";
import * as fs from "node:fs";
import { dirname } from "node:path";
import { tolerate } from "../base/errors.js";
import { fileError, readBytes } from "./host.js";
import { changesOf, type FileChange, type Plan } from "./installer.js";

const BACKUP_SUFFIX = ".before-gpuslice";

/** A change that differs from what is on disk. `old` is the current content. */
export type PendingChange = FileChange & Readonly<{ old: Buffer | undefined }>;

export function pendingChanges(plan: Plan): PendingChange[] {
  return changesOf(plan)
    .filter(({ path }, index, all) => all.findIndex((other) => other.path === path) === index)
    .map((change) => ({ ...change, old: readBytes(change.path) }))
    .filter(({ content, old }) =>
      content === undefined || old === undefined
        ? content !== old
        : !old.equals(typeof content === "string" ? Buffer.from(content) : content),
    );
}

export function describeChange({ path, content, old }: PendingChange): string {
  if (Buffer.isBuffer(content)) return `Would ${old ? "replace" : "write"} the program ${path}\n`;
  if (old?.includes(0)) return `Would remove the program ${path}\n`;
  return createTwoFilesPatch(
    old === undefined ? "/dev/null" : path,
    content === undefined ? "/dev/null" : path,
    old?.toString() ?? "",
    content ?? "",
    undefined,
    undefined,
    { headerOptions: FILE_HEADERS_ONLY },
  );
}

/** Returns a line that says what was done. */
export function applyChange({ path, content, backup, old }: PendingChange): string {
  // Rootless engines read these files too, whatever root's own umask is.
  const mask = process.umask(0o022);
  try {
    const target = tolerate(["ENOENT"], () => fs.realpathSync(path)) ?? path;
    if (old !== undefined && !fs.statSync(target).isFile()) {
      throw new Error("it is not a regular file");
    }
    const mode = Buffer.isBuffer(content) ? 0o755 : 0o644;
    // A file that exists keeps its mode and owner.
    const attributes = old === undefined ? { mode } : fs.statSync(target);
    const isBackedUp = backup && old !== undefined;
    // The first backup is the file as it was before gpuslice, so a later run leaves it alone.
    if (isBackedUp && !fs.existsSync(path + BACKUP_SUFFIX)) {
      replaceFile(path + BACKUP_SUFFIX, old, attributes);
    }
    if (content === undefined) fs.rmSync(path);
    else replaceFile(target, content, attributes);
    const done = content === undefined ? "Removed" : "Wrote";
    return `${done} ${path}${isBackedUp ? ` (the original is ${path}${BACKUP_SUFFIX})` : ""}\n`;
  } catch (cause) {
    throw fileError("write", path, cause);
  } finally {
    process.umask(mask);
  }
}

type Attributes = Readonly<{ mode: number; uid?: number; gid?: number }>;

// By rename, so that a running program keeps its old image and no reader sees half a file.
function replaceFile(path: string, content: string | Buffer, attributes: Attributes): void {
  const temporary = `${path}.${process.pid}.new`;
  fs.mkdirSync(dirname(path), { recursive: true });
  try {
    fs.writeFileSync(temporary, content, { mode: 0o600, flag: "wx", flush: true });
    fs.chownSync(temporary, attributes.uid ?? -1, attributes.gid ?? -1);
    fs.chmodSync(temporary, attributes.mode & 0o7777);
    fs.renameSync(temporary, path);
  } finally {
    fs.rmSync(temporary, { force: true });
  }
}
