// Whether an image's programs will load the limiter. Nothing from the image is run to find out.
import { SliceError } from "../base/errors.js";
import { quote } from "../base/text.js";
import { MIB } from "../base/units.js";
import { interpreterOf, isNativeElf } from "./elf.js";
import { PRELOAD_FILES } from "./layout.js";
import type { Entry, Rootfs } from "./rootfs.js";

/** The container's first command, as the OCI config gives it. */
export type Program = Readonly<{ command: string; searchPath: string; directory: string }>;

const OLDEST_GLIBC_MINOR = 17;
const MAX_LOADER_BYTES = 16 * MIB;
const MAX_SEARCHED = 64;
const [USUAL_LOADER, MUSL_LOADER] =
  process.arch === "arm64"
    ? ["/lib/ld-linux-aarch64.so.1", "/lib/ld-musl-aarch64.so.1"]
    : ["/lib64/ld-linux-x86-64.so.2", "/lib/ld-musl-x86_64.so.1"];
const USE_GLIBC =
  "use an image based on glibc 2.17 or later, such as Debian, Ubuntu or nvidia/cuda";

export function checkLoader(rootfs: Rootfs, program: Program): void {
  const path = findLoader(rootfs, program);
  const loader = path === undefined ? undefined : rootfs.resolve(path);
  if (path === undefined || !loader) {
    const problem = `the image has no dynamic loader for ${process.arch}, so it cannot be limited`;
    throw new SliceError("UNSUPPORTED_IMAGE", problem, USE_GLIBC);
  }
  const code = rootfs.read(loader, 0, MAX_LOADER_BYTES);
  if (!PRELOAD_FILES.some((name) => code.includes(`/etc/${name}\0`))) {
    const which = `${quote(path)}${code.includes("musl") ? " (musl)" : ""}`;
    const problem = `the image's loader ${which} ignores /etc/ld.so.preload, so it cannot be limited`;
    throw new SliceError("UNSUPPORTED_IMAGE", problem, USE_GLIBC);
  }
  // Until 2.34, glibc put its version in the loader's name.
  const minor = Number(/^ld-2\.(\d+)[.\d]*\.so$/.exec(rootfs.nameOf(loader))?.[1]);
  if (minor < OLDEST_GLIBC_MINOR) {
    const problem = `the image's glibc 2.${minor} is too old to load the limiter`;
    throw new SliceError("UNSUPPORTED_IMAGE", problem, USE_GLIBC);
  }
}

/**
 * The first command's own loader decides. A static init or a busybox shell has none, and says
 * nothing about the programs it will start, so then it is the image's.
 */
function findLoader(rootfs: Rootfs, program: Program): string | undefined {
  const exists = (path: string | undefined): string | undefined =>
    path !== undefined && isNativeElf(rootfs, rootfs.resolve(path)) ? path : undefined;
  return (
    exists(interpreterOf(rootfs, findExecutable(rootfs, program))) ??
    exists(interpreterOf(rootfs, rootfs.resolve("/bin/sh"))) ??
    exists(USUAL_LOADER) ??
    nixAndGuixLoaders(rootfs).find(exists) ??
    exists(MUSL_LOADER)
  );
}

function findExecutable(rootfs: Rootfs, program: Program): Entry | undefined {
  const { command, searchPath, directory } = program;
  const candidates = command.includes("/")
    ? [command]
    : searchPath.split(":", MAX_SEARCHED).map((each) => `${each || "."}/${command}`);
  for (const path of candidates) {
    const file = rootfs.resolve(path.startsWith("/") ? path : `${directory}/${path}`);
    if (!file?.stats.isFile()) continue;
    const script = /^#!\s*(\S+)/.exec(rootfs.read(file, 0, 256).toString())?.[1];
    return script === undefined ? file : rootfs.resolve(script);
  }
  return undefined;
}

function nixAndGuixLoaders(rootfs: Rootfs): string[] {
  const name = USUAL_LOADER.split("/").at(-1);
  return ["/nix/store", "/gnu/store"].flatMap((store) =>
    rootfs
      .list(rootfs.resolve(store))
      .filter((item) => item.includes("-glibc-"))
      .slice(0, MAX_SEARCHED)
      .map((item) => `${store}/${item}/lib/${name}`),
  );
}
