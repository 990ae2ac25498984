// Chooses the configuration file that Docker or containerd really reads.
import { resolve } from "node:path";
import { SliceError } from "../base/errors.js";
import { optionPath } from "./daemons.js";
import type { Daemon, Host, InstallOptions } from "./installer.js";
import { daemonOfUnit } from "./systemd.js";

export type DaemonKind = Readonly<{
  program: string;
  unit: string;
  /** The options that name its configuration, and the file that it reads without them. */
  configOptions: readonly string[];
  usualConfig: string;
}>;

/** The running daemons, then the one that systemd would start. */
function daemonsOf(host: Host, kind: DaemonKind): Daemon[] {
  return [...host.daemons(kind.program), ...daemonOfUnit(host, kind.unit, kind.program)];
}

export function configOf(kind: DaemonKind, daemon: Daemon): string {
  return optionPath(daemon, ...kind.configOptions) ?? kind.usualConfig;
}

/** The files of the running daemons; else that of the unit; else the usual one. */
export function configsInUse(host: Host, kind: DaemonKind): string[] {
  const running = host.daemons(kind.program);
  const daemons = running.length > 0 ? running : daemonsOf(host, kind);
  const paths = daemons.map((daemon) => configOf(kind, daemon));
  return paths.length > 0 ? [...new Set(paths)] : [kind.usualConfig];
}

export function configToInstallInto(host: Host, kind: DaemonKind, options: InstallOptions): string {
  if (options.file !== undefined) return resolve(options.file);
  const [first, ...others] = configsInUse(host, kind);
  if (first !== undefined && others.length === 0) return first;
  if ([first, ...others].includes(kind.usualConfig)) return kind.usualConfig;
  throw new SliceError(
    "BAD_USAGE",
    `${kind.program} runs more than once, with ${[first, ...others].join(" and ")}`,
    "choose one with --file; nothing was changed",
  );
}

/** The usual file too, since `install` may have run when the daemon did not. */
export function configsToUninstallFrom(
  host: Host,
  kind: DaemonKind,
  options: InstallOptions,
): string[] {
  if (options.file !== undefined) return [resolve(options.file)];
  const paths = daemonsOf(host, kind).map((daemon) => configOf(kind, daemon));
  return [...new Set([...paths, kind.usualConfig])];
}

/** The daemons that read `path`. If none is known, the installed program with no arguments. */
export function readersOf(host: Host, kind: DaemonKind, path: string): Daemon[] {
  const readers = daemonsOf(host, kind).filter((daemon) => configOf(kind, daemon) === path);
  if (readers.length > 0 || !host.hasProgram(kind.program)) return readers;
  return [{ program: kind.program, args: [], directory: "/", source: kind.program }];
}

/** A note for each daemon that installing into `path` leaves out. */
export function notesOnOtherDaemons(host: Host, kind: DaemonKind, path: string): string[] {
  const others = daemonsOf(host, kind).filter((daemon) => configOf(kind, daemon) !== path);
  return others.map(
    (daemon) =>
      `According to ${daemon.source}, ${kind.program} reads ${configOf(kind, daemon)} instead. To set that up too, run this command again with it as --file.`,
  );
}

export function refusalByEngine(program: string, path: string, complaint: string): SliceError {
  return new SliceError(
    "BAD_CONFIG",
    `${program} would not start with the change to ${path}: ${complaint}`,
    "fix that and try again; nothing was changed",
  );
}
