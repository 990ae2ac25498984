// Reads the command line with which systemd will next start a service.
import { basename, join } from "node:path";
import { parseEnv } from "node:util";
import type { Daemon, Host } from "./installer.js";
import { matchingPaths } from "./patterns.js";

/** In order of precedence. */
export const UNIT_DIRECTORIES = ["/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib"].map((top) =>
  join(top, "systemd/system"),
);

/** Nothing if there is no such unit, or if it starts something else, such as a script. */
export function daemonOfUnit(host: Host, unit: string, name: string): Daemon[] {
  const text = unitFiles(host, unit)
    .map((path) => host.readText(path))
    .join("\n")
    .replace(/^\s*[#;].*$/gm, "")
    .replace(/\\\r?\n/g, " ");
  const valuesOf = (key: string): string[] => {
    const lines = text.matchAll(new RegExp(`^[ \\t]*${key}[ \\t]*=(.*)$`, "gm"));
    const values = [...lines].map(([, value = ""]) => value.trim());
    return values.slice(values.lastIndexOf("") + 1); // an empty value clears the list
  };

  const assignments = [
    ...valuesOf("Environment").flatMap(splitWords),
    ...valuesOf("EnvironmentFile").map((path) => host.readText(path.replace(/^-/, "")) ?? ""),
  ];
  const variables = parseEnv(assignments.join("\n")) as Partial<Record<string, string>>;
  const [program, ...args] = splitWords(valuesOf("ExecStart")[0] ?? "").flatMap((word) =>
    /^\$\w+$/.test(word)
      ? splitWords(variables[word.slice(1)] ?? "")
      : [word.replace(/\$\{(\w+)\}/g, (_, variable: string) => variables[variable] ?? "")],
  );
  if (program === undefined || basename(program) !== name || !host.hasProgram(program)) return [];
  const directory = valuesOf("WorkingDirectory").at(-1) ?? "/";
  return [{ program, args, directory, searchPath: variables.PATH, source: `the unit ${unit}` }];
}

/** The unit's file, then its drop-ins by name. A file hides those of its name that rank lower. */
function unitFiles(host: Host, unit: string): string[] {
  const visible = (pattern: string): string[] => {
    const paths = UNIT_DIRECTORIES.flatMap((top) => matchingPaths(host, join(top, pattern)));
    const byName = new Map(paths.toReversed().map((path) => [basename(path), path]));
    return [...byName.keys()].sort().flatMap((name) => byName.get(name) ?? []);
  };
  return [...visible(unit), ...visible(`${unit}.d/*.conf`)];
}

function splitWords(line: string): string[] {
  const words = line.match(/(?:"[^"]*"|'[^']*'|\S)+/g) ?? [];
  return words.map((word) => word.replace(/"([^"]*)"|'([^']*)'/g, "$1$2"));
}
