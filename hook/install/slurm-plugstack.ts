// Finds plugstack.conf, Slurm's list of SPANK plugins, and edits gpuslice's line in it.
import { dirname, join, resolve } from "node:path";
import { MAX_INCLUDE_DEPTH, readConf, valueOf } from "../integrations/slurm/conf.js";
import type { Host } from "./installer.js";
import { matchingPaths } from "./patterns.js";

export const PLUGIN_NAME = "gpuslice.so";
/** A node that has no configuration of its own keeps the controller's here. */
export const CONFIGLESS_CACHE = "/run/slurm/conf";

const USUAL_CONFS = ["/etc/slurm", "/etc/slurm-llnl", "/usr/local/etc", CONFIGLESS_CACHE].map(
  (directory) => join(directory, "slurm.conf"),
);
const OUR_LINE = /^[ \t]*(?:required|optional)[ \t]+((?:[^\s#]*\/)?gpuslice\.so)(?!\S).*\n?/gim;

export function findSlurmConf(host: Host, named: string | undefined): string | undefined {
  const candidates = named === undefined ? USUAL_CONFS : [resolve(named)];
  return candidates.find((path) => host.readText(path) !== undefined);
}

export function plugstackOf(host: Host, slurmConf: string): string {
  const named = valueOf(readConf(host.readText, slurmConf), "plugstackconfig");
  return resolve(dirname(slurmConf), named ?? "plugstack.conf");
}

/** slurm.conf has lines that start with KEY=, and a list of plugins has none. */
export function looksLikeSlurmConf(text: string): boolean {
  return /^[ \t]*\w+[ \t]*=/m.test(text.replace(/\\[ \t\r]*\n/g, ""));
}

export type Listing = Readonly<{ path: string; text: string; plugin: string }>;

/** The files that list the plugin, among `path` and those that it includes. */
export function findListings(host: Host, path: string, depth = 0): Listing[] {
  const text = host.readText(path) ?? "";
  const plugin = [...text.matchAll(OUR_LINE)][0]?.[1];
  const included = [...text.matchAll(/^[ \t]*include[ \t]+([^\s#]+)/gim)]
    .filter(() => depth < MAX_INCLUDE_DEPTH)
    .flatMap(([, pattern = ""]) => matchingPaths(host, resolve(dirname(path), pattern)));
  return [
    ...(plugin === undefined ? [] : [{ path, text, plugin }]),
    ...included.flatMap((each) => findListings(host, each, depth + 1)),
  ];
}

/**
 * Replaces our line, or removes it if `line` is empty. A new one goes last, so that the
 * plugin sees what the others have done to a task.
 */
export function withLine(text: string, line: string): string {
  const lines = [line];
  const replaced = text.replace(OUR_LINE, () => lines.pop() ?? "");
  if (lines.length === 0 || line === "") return replaced;
  return text + (text === "" || text.endsWith("\n") ? "" : "\n") + line;
}
