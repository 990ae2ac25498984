// Loads koffi, the foreign-function library, from the executable or, in tests, from node_modules.
import type * as Koffi from "koffi";
import { closeSync, constants, openSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { isSea } from "node:sea";
import { readAsset } from "../base/assets.js";
import { messageOf, SliceError } from "../base/errors.js";

const O_TMPFILE = 0o20000000 | constants.O_DIRECTORY;

let loaded: typeof Koffi | undefined;

/** The foreign-function library, loaded on first use. */
export function koffi(): typeof Koffi {
  loaded ??= isSea() ? loadEmbedded() : loadInstalled();
  return loaded;
}

function loadInstalled(): typeof Koffi {
  const require = process.getBuiltinModule("node:module").createRequire(import.meta.url);
  return require("koffi") as typeof Koffi;
}

/**
 * dlopen needs a file. An O_TMPFILE has no name, so no other user can replace it and nothing is
 * left behind. Any directory will do whose file system allows execution and has free space.
 */
function loadEmbedded(): typeof Koffi {
  const directories = ["/dev/shm", "/run", "/tmp", "/var/tmp", "/dev", dirname(process.execPath)];
  if (process.geteuid?.() !== 0 && process.env.HOME) directories.push(process.env.HOME);
  let failure: unknown;
  for (const directory of directories) {
    try {
      return loadThrough(directory);
    } catch (error) {
      failure = error;
    }
  }
  throw new SliceError(
    "HOST_FAULT",
    `cannot load the system-call library: ${messageOf(failure)}`,
    `mount /proc, and make one of ${directories.join(", ")} writable and executable`,
    { cause: failure },
  );
}

function loadThrough(directory: string): typeof Koffi {
  const fd = openSync(directory, O_TMPFILE | constants.O_EXCL | constants.O_WRONLY, 0o500);
  try {
    writeFileSync(fd, readAsset("koffi.node"));
    const addon = { exports: {} };
    process.dlopen(addon, `/proc/self/fd/${fd}`);
    return addon.exports as typeof Koffi;
  } finally {
    closeSync(fd);
  }
}
