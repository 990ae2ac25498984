// Loads koffi, the foreign-function library, from the executable or, in tests, from node_modules.
import type * as Koffi from "koffi";
import { isSea } from "node:sea";
import { withEmbeddedFile } from "./embedded.js";

let loaded: typeof Koffi | undefined;

/** The foreign-function library, loaded on first use. */
export function koffi(): typeof Koffi {
  loaded ??= isSea() ? loadEmbedded() : loadInstalled();
  return loaded;
}

export function isKoffiLoaded(): boolean {
  return loaded !== undefined;
}

function loadInstalled(): typeof Koffi {
  const require = process.getBuiltinModule("node:module").createRequire(import.meta.url);
  return require("koffi") as typeof Koffi;
}

function loadEmbedded(): typeof Koffi {
  return withEmbeddedFile("koffi.node", (path) => {
    const addon = { exports: {} };
    process.dlopen(addon, path);
    return addon.exports as typeof Koffi;
  });
}
