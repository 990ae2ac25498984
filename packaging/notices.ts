// The licences of what the executable carries: Node, the libraries that hook/ imports, and glibc.
import * as fs from "node:fs";
import { dirname, join } from "node:path";
import { ROOT } from "./build-modules.js";
import { BUNDLED_FILES } from "./build-programs.js";

type Manifest = { version: string; license?: string };

const PACKAGE_DIRECTORY = /^.*node_modules\/(@[^/]+\/)?[^/]+/gm;

const GLIBC = `gpuslice-runtime is linked statically with the GNU C Library, which is under the GNU
Lesser General Public License, version 2.1 or later. \`make -C native\` in gpuslice's source links it
again with any build of that library.`;

export function thirdPartyNotices(): string {
  const libraries = bundledPackages().map((path) => libraryNotice(join(ROOT, path)));
  return [nodeNotice(), ...libraries, GLIBC].join(`\n\n${"=".repeat(80)}\n\n`) + "\n";
}

function nodeNotice(): string {
  const top = dirname(dirname(process.execPath));
  const candidates = ["LICENSE", "share/doc/nodejs/LICENSE", "share/doc/nodejs/copyright"];
  const file = candidates.map((name) => join(top, name)).find((path) => fs.existsSync(path));
  const text = file ? fs.readFileSync(file, "utf8") : "MIT; see LICENSE in that release's source.";
  return `Node.js ${process.version}\n\n${text.trim()}`;
}

/** Their directories. ajv generates the validators, and koffi is carried as a binary. */
function bundledPackages(): string[] {
  const bundled = fs.readFileSync(BUNDLED_FILES, "utf8").match(PACKAGE_DIRECTORY) ?? [];
  return [...new Set(["node_modules/ajv", "node_modules/koffi", ...bundled])].sort();
}

function libraryNotice(directory: string): string {
  const manifest = fs.readFileSync(join(directory, "package.json"), "utf8");
  const { version, license = "" } = JSON.parse(manifest) as Manifest;
  const file = fs.readdirSync(directory).find((name) => /^licen[cs]e/i.test(name));
  const text = file ? fs.readFileSync(join(directory, file), "utf8") : license;
  return `${directory.split("node_modules/").at(-1) ?? ""} ${version}\n\n${text.trim()}`;
}
