// Generates the modules that hook/base/generated.d.ts declares, and finds the repository's files.
import { Ajv } from "ajv";
import standaloneCode from "ajv/dist/standalone/index.js";
import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

export const ROOT = fileURLToPath(new URL("..", import.meta.url));

/** The files at any depth below a directory of the repository, relative to that directory. */
export function filesIn(directory: string): string[] {
  return readdirSync(join(ROOT, directory), { recursive: true, encoding: "utf8" })
    .filter((name) => statSync(join(ROOT, directory, name)).isFile())
    .sort();
}

export const GENERATED_MODULE = /^(virtual:commands$|schema:)/;

const COMMANDS = "hook/cli/commands";

export function generateModule(id: string): string {
  return id === "virtual:commands" ? commandList() : validator(id.slice("schema:".length));
}

function commandList(): string {
  const files = filesIn(COMMANDS).filter((name) => name.endsWith(".ts"));
  return [
    ...files.map((name, i) => `import c${i} from ${JSON.stringify(join(ROOT, COMMANDS, name))};`),
    `export default [${files.map((_, i) => `c${i}`).join(", ")}];`,
  ].join("\n");
}

// Compiling a schema takes ajv longer than a whole hook call may last.
function validator(name: string): string {
  const text = readFileSync(join(ROOT, "oci-config", `${name}.schema.json`), "utf8");
  const verbose = name === "config"; // its errors quote the value, for the person who wrote it
  const ajv = new Ajv({ code: { source: true, esm: true }, allowUnionTypes: true, verbose });
  return standaloneCode(ajv, ajv.compile(JSON.parse(text) as object));
}
