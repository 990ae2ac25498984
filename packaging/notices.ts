// The licences of what the executable carries: Node, the libraries that hook/ imports, and glibc.
import * as fs from "node:fs";
import { dirname, join } from "node:path";
import { ROOT } from "./build-modules.js";

type Manifest = { version: string; license?: string; dependencies?: Record<string, string> };

const GLIBC = `gpuslice-runtime is linked statically with the GNU C Library, which is under the GNU
Lesser General Public License, version 2.1 or later. \`make -C native\` in gpuslice's source links it
again with any build of that library.`;

export function thirdPartyNotices(): string {
  const libraries = [...withDependencies(importedPackages())].sort().map(libraryNotice);
  return [nodeNotice(), ...libraries, GLIBC].join(`\n\n${"=".repeat(80)}\n\n`) + "\n";
}

function nodeNotice(): string {
  const top = dirname(dirname(process.execPath));
  const places = ["LICENSE", "share/doc/nodejs/LICENSE", "share/doc/nodejs/copyright"];
  const file = places.map((place) => join(top, place)).find((path) => fs.existsSync(path));
  const text = file ? fs.readFileSync(file, "utf8") : "MIT; see LICENSE in that release's source.";
  return `Node.js ${process.version}\n\n${text.trim()}`;
}

function importedPackages(): string[] {
  const source = fs
    .readdirSync(join(ROOT, "hook"), { recursive: true, encoding: "utf8" })
    .filter((name) => name.endsWith(".ts"))
    .map((name) => fs.readFileSync(join(ROOT, "hook", name), "utf8"))
    .join("\n");
  const names = [...source.matchAll(/(?:from |import\()"(\w[\w-]*)["/]/g)].map(([, name]) => name);
  return ["ajv", "koffi", ...names].flatMap((name) => (name ? locate(name, ROOT) : []));
}

function locate(name: string, importer: string): string[] {
  const directory = join(importer, "node_modules", name);
  if (fs.existsSync(directory)) return [directory];
  return importer === dirname(importer) ? [] : locate(name, dirname(importer));
}

function withDependencies(directories: readonly string[]): Set<string> {
  const found = new Set(directories);
  for (const directory of found) {
    const names = Object.keys(manifestOf(directory).dependencies ?? {});
    for (const inner of names.flatMap((name) => locate(name, directory))) found.add(inner);
  }
  return found;
}

function manifestOf(directory: string): Manifest {
  return JSON.parse(fs.readFileSync(join(directory, "package.json"), "utf8")) as Manifest;
}

function libraryNotice(directory: string): string {
  const { version, license = "" } = manifestOf(directory);
  const file = fs.readdirSync(directory).find((name) => /^licen[cs]e/i.test(name));
  const text = file ? fs.readFileSync(join(directory, file), "utf8") : license;
  return `${directory.split("node_modules/").at(-1) ?? ""} ${version}\n\n${text.trim()}`;
}
