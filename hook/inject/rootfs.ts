// The only way into a container's files. The image is not trusted, and until the runtime pivots, its
// symlinks point into the host. So paths are walked here one name at a time, from descriptor to
// descriptor, and the kernel never follows a link or a "..". That needs no openat2.
import {
  closeSync,
  constants,
  fstatSync,
  mkdirSync,
  openSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  type Stats,
  writeFileSync,
} from "node:fs";
import { basename } from "node:path";
import { SliceError, tolerate } from "../base/errors.js";
import { O_PATH, readAt, withFile, withoutUmask } from "../linux/files.js";
import { unescapeOctal } from "../linux/mount-tables.js";
import { inMountNamespace } from "../linux/namespaces.js";

const MAX_LINKS = 40;
const MAX_STEPS = 512;
const MAX_LISTED = 100_000;
const ABSENT = ["ENOENT", "ENOTDIR", "ENAMETOOLONG", "EACCES", "EINVAL", "ESTALE"];

/** A file held open. `path` reaches this very file, however the image changes meanwhile. */
export type Entry = Readonly<{ fd: number; path: string; stats: Stats }>;

/** `path` is where the process's namespace has the root file system: "/" if it has no other. */
export function withRootfs<T>(pid: number, path: string, use: (rootfs: Rootfs) => T): T {
  return inMountNamespace(pid, () => {
    const rootfs = new Rootfs(path);
    try {
      return withoutUmask(() => use(rootfs));
    } finally {
      rootfs.close();
    }
  });
}

export class Rootfs {
  readonly root: Entry;
  readonly #opened: number[] = [];
  #mountTable: string | undefined;

  constructor(path: string) {
    const root = this.openHostPath(path, constants.O_DIRECTORY);
    if (!root) {
      const problem = `the container's mount namespace has no root file system at ${path}`;
      throw new SliceError("HOST_FAULT", problem, "use runc or crun, not a sandboxing runtime");
    }
    this.root = root;
  }

  close(keep = 0): void {
    this.#opened.splice(keep).forEach((fd) => closeSync(fd));
  }

  /** Closes the entries that `action` opens, as soon as it ends. */
  withTemporaryEntries<T>(action: () => T): T {
    const before = this.#opened.length;
    try {
      return action();
    } finally {
      this.close(before);
    }
  }

  /** Lets the kernel resolve the path, so the path must not come from the image. */
  openHostPath(path: string, flags = 0): Entry | undefined {
    const fd = tolerate(ABSENT, () => openSync(path, O_PATH | flags));
    if (fd === undefined) return undefined;
    this.#opened.push(fd);
    return { fd, path: String(fd), stats: fstatSync(fd) };
  }

  /** One name in a directory. A symlink is given as itself. */
  child(directory: Entry, name: string): Entry | undefined {
    if (name.includes("\0")) return undefined;
    return this.openHostPath(`${directory.path}/${name}`, constants.O_NOFOLLOW);
  }

  /** What the container would find at `path`. */
  resolve(path: string): Entry | undefined {
    // Keeping only the result matters: past 64 descriptors the kernel has to grow its table, and
    // in a process with threads that takes it several milliseconds.
    const before = this.#opened.length;
    const found = this.#walk(path);
    for (const fd of this.#opened.splice(before)) {
      if (fd === found?.fd) this.#opened.push(fd);
      else closeSync(fd);
    }
    return found;
  }

  #walk(path: string): Entry | undefined {
    const ancestors: Entry[] = [];
    const names = path.split("/");
    for (let steps = 0, links = 0; names.length > 0; steps++) {
      const name = names.shift() ?? "";
      if (steps > MAX_STEPS) return undefined;
      if (name === "..") ancestors.pop();
      if (name === "" || name === "." || name === "..") continue;

      const directory = ancestors.at(-1) ?? this.root;
      const entry = this.child(directory, name);
      if (!entry) return undefined;
      if (entry.stats.isSymbolicLink()) {
        const target = this.readLink(directory, name);
        if (target === undefined || ++links > MAX_LINKS) return undefined;
        if (target.startsWith("/")) ancestors.length = 0;
        names.unshift(...target.split("/"));
      } else {
        ancestors.push(entry);
      }
    }
    return ancestors.at(-1) ?? this.root;
  }

  readLink(directory: Entry, name: string): string | undefined {
    return tolerate(ABSENT, () => readlinkSync(`${directory.path}/${name}`));
  }

  /** The last part of an entry's real path. */
  nameOf(entry: Entry): string {
    return basename(readlinkSync(entry.path));
  }

  list(directory: Entry | undefined): string[] {
    if (!directory?.stats.isDirectory()) return [];
    return tolerate(ABSENT, () => readdirSync(directory.path).slice(0, MAX_LISTED)) ?? [];
  }

  /** Only regular files are opened, and only for their stated size: no device, FIFO or /proc. */
  read(file: Entry | undefined, position: number, maxBytes: number): Buffer {
    const length = file?.stats.isFile() ? Math.min(maxBytes, file.stats.size - position) : 0;
    if (!file || !(length > 0)) return Buffer.alloc(0);
    const flags = constants.O_RDONLY | constants.O_NONBLOCK;
    const read = (): Buffer => withFile(file.path, flags, (fd) => readAt(fd, position, length));
    return tolerate(ABSENT, read) ?? Buffer.alloc(0);
  }

  /** Neither of these follows a link: each fails if the name is taken. */
  makeDirectory(parent: Entry, name: string): void {
    mkdirSync(`${parent.path}/${name}`, { mode: 0o755 });
  }

  makeFile(parent: Entry, name: string, content: string | Buffer = "", mode = 0o644): void {
    writeFileSync(`${parent.path}/${name}`, content, { flag: "wx", mode });
  }

  /** For a name that was just made or mounted on. */
  reopen(parent: Entry, name: string): Entry {
    const entry = this.child(parent, name);
    if (entry) return entry;
    const problem = `${name} vanished from the container while it was being set up`;
    throw new SliceError("UNSUPPORTED_IMAGE", problem, "stop whatever changes its files");
  }

  /** Where files with names like this are mounted, as paths inside. */
  mountPointsNamed(prefix: string): string[] {
    const top = readlinkSync(this.root.path).replace(/\/$/, "");
    return this.#mounts()
      .split("\n")
      .filter((line) => line.includes(prefix))
      .map((line) => unescapeOctal(line.split(" ", 5)[4] ?? ""))
      .filter((point) => point.startsWith(`${top}/`) && basename(point).startsWith(prefix))
      .map((point) => point.slice(top.length));
  }

  mountIdOf(entry: Entry): number {
    return Number(/^mnt_id:\s*(\d+)/m.exec(readFileSync(`../fdinfo/${entry.fd}`, "utf8"))?.[1]);
  }

  /** A mount made on top of such an entry would appear in other namespaces too. */
  isOnSharedMount(entry: Entry): boolean {
    return / shared:\d+ .*?- /.test(this.#lineOf(entry) ?? "");
  }

  /** False on a volume, where a new file would be a change to the host. */
  isInImage(entry: Entry): boolean {
    return this.mountIdOf(entry) === this.mountIdOf(this.root);
  }

  /** Until it pivots, a container has all the host's mounts too. So this is read only once. */
  #mounts(): string {
    this.#mountTable ??= `\n${readFileSync("../mountinfo", "utf8")}`;
    return this.#mountTable;
  }

  #lineOf(entry: Entry): string | undefined {
    const table = this.#mounts();
    const at = table.indexOf(`\n${this.mountIdOf(entry)} `);
    return at < 0 ? undefined : table.slice(at + 1, table.indexOf("\n", at + 1));
  }
}
