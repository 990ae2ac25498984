/** Checks that imports (TypeScript) and includes (C) follow the layers and form no cycle. */
import { readdirSync, readFileSync } from "node:fs";
import { isBuiltin } from "node:module";
import { dirname, join } from "node:path";
import ts from "typescript";

/** The text of each source file, by its path from the repository's root. */
export type Sources = Record<string, string>;

/** For each folder, the other folders that it may use. */
type Layers = Record<string, string[]>;

/** From the top down. main.ts is in hook/ itself. */
const HOST_ORDER = [
  "hook",
  ..."cli agent doctor install integrations slices inject store gpu policy linux base"
    .split(" ")
    .map((name) => `hook/${name}`),
];
const HOST_LAYERS: Layers = {
  ...Object.fromEntries(HOST_ORDER.map((folder, at) => [folder, HOST_ORDER.slice(at + 1)])),
  "hook/policy": ["hook/base"], // it is pure, so it skips linux/
};
/** Node's modules that policy/ may import. They do no I/O. */
const PURE_BUILTINS = ["node:path", "node:util"];

const SHARED = ["native/shm", "native/nolibc"];
const RM = ["native/limiter/rm", ...SHARED];
const LIMITS = ["native/limiter/throttle", "native/limiter/memory", ...RM];
const NATIVE_LAYERS: Layers = {
  "native/nvml": SHARED,
  "native/stub32": [],
  "native/wrapper": SHARED,
  "native/query": [],
  "native/slurm": SHARED,
  "native/limiter/interpose": ["native/limiter/swap", ...LIMITS],
  "native/limiter/swap": LIMITS,
  "native/limiter/throttle": RM,
  "native/limiter/memory": RM,
  "native/limiter/rm": SHARED,
  "native/shm": ["native/nolibc"],
  "native/nolibc": [],
};

export function readSources(root: string, folder: string): Sources {
  const paths = readdirSync(join(root, folder), { recursive: true, encoding: "utf8" })
    .filter((name) => /\.(ts|c|h)$/.test(name))
    .map((name) => join(folder, name));
  return Object.fromEntries(paths.map((path) => [path, readFileSync(join(root, path), "utf8")]));
}

/** Type imports, re-exports, import() and require() all count. */
export function checkTypeScript(sources: Sources): string[] {
  const specifiers = (path: string) =>
    ts.preProcessFile(sources[path], true, true).importedFiles.map(({ fileName }) => fileName);
  const impure = Object.keys(sources)
    .filter((path) => path.startsWith("hook/policy/"))
    .flatMap((path) =>
      specifiers(path)
        .filter((name) => name === "koffi" || (isBuiltin(name) && !PURE_BUILTINS.includes(name)))
        .map((name) => `${path} may not use ${name}`),
    );
  const importsOf = (path: string) =>
    specifiers(path)
      .filter((name) => name.startsWith(".") && !name.endsWith(".json"))
      .map((name) => join(dirname(path), name.replace(/(\.[jt]s)?$/, ".ts")));
  return [...impure, ...checkGraph(sources, importsOf, HOST_LAYERS)];
}

/** An include is looked up beside its file and then in native/, as the compiler does. */
export function checkC(sources: Sources): string[] {
  const includesOf = (path: string) =>
    [...sources[path].matchAll(/^\s*#\s*include\s*["<](.+?)[">]/gm)].flatMap(
      ([, name]) =>
        [join(dirname(path), name), join("native", name)].find((file) => file in sources) ?? [],
    );
  return checkGraph(sources, includesOf, NATIVE_LAYERS);
}

function checkGraph(sources: Sources, usesOf: (path: string) => string[], layers: Layers) {
  // A subfolder belongs to the layer that holds it. A new folder in hook/ has to be listed.
  const layerOf = (path: string) =>
    Object.keys(layers).find((folder) =>
      folder === "hook" ? dirname(path) === folder : path.startsWith(`${folder}/`),
    );
  const moduleOf = (path: string) => path.replace(/\.\w+$/, ""); // x.c and x.h are one module
  const problems: string[] = [];
  const graph = new Map<string, string[]>();
  for (const path of Object.keys(sources)) {
    const [layer, used, from] = [layerOf(path), usesOf(path), moduleOf(path)];
    if (!layer) problems.push(`${path} is in no layer`);
    const allowed = layer ? [layer, ...layers[layer]] : [];
    for (const target of used.filter((each) => !allowed.includes(layerOf(each) ?? ""))) {
      problems.push(`${path} may not use ${target}`);
    }
    const others = used.map(moduleOf).filter((to) => to !== from);
    graph.set(from, [...new Set([...(graph.get(from) ?? []), ...others])]);
  }
  return [...problems, ...findCycles(graph)];
}

/** Depth-first search: an edge back to a module on the current path closes a cycle. */
function findCycles(graph: Map<string, string[]>): string[] {
  const cycles: string[] = [];
  const finished = new Set<string>();
  const visit = (module: string, path: string[]) => {
    if (path.includes(module)) {
      cycles.push(`cycle: ${[...path.slice(path.indexOf(module)), module].join(" -> ")}`);
    } else if (!finished.has(module)) {
      for (const next of graph.get(module) ?? []) visit(next, [...path, module]);
      finished.add(module);
    }
  };
  for (const module of graph.keys()) visit(module, []);
  return cycles;
}
