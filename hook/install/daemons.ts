// Finds the engines' daemons that run on this host, and reads their command lines.
import { readdirSync, readlinkSync, type Stats, statSync } from "node:fs";
import { basename, resolve } from "node:path";
import { tolerate } from "../base/errors.js";
import { isSameFile } from "../linux/files.js";
import {
  allPids,
  commandLineOf,
  GONE_OR_HIDDEN,
  parentOf,
  readProcFile,
} from "../linux/processes.js";
import type { Daemon } from "./installer.js";

/** __SO_ACCEPTCON, in the Flags column of /proc/net/unix. */
const LISTENING = "00010000";

/**
 * The host's daemons are root's processes that see its /etc and /run. That includes one to which
 * systemd gave a mount namespace, and excludes one in a container. Only root can find any.
 */
export function runningDaemons(name: string): Daemon[] {
  return processesOf(name)
    .filter((pid) => isRoot(pid) && shares(pid, "/etc") && shares(pid, "/run"))
    .filter((pid) => !runs(parentOf(pid) ?? 0, "dockerd")) // Docker's private containerd
    .map((pid) => ({
      pid,
      program: programOf(pid),
      args: commandLineOf(pid).slice(1),
      directory: linkOf(pid, "cwd") ?? "/",
      searchPath: /(?:^|\0)PATH=([^\0]*)/.exec(readProcFile(pid, "environ") ?? "")?.[1],
      source: `the command line of ${name} (PID ${pid})`,
    }));
}

/** A rootless daemon has an /etc and a /run of its own, but the host's /usr. */
export function rootlessDaemons(name: string): number[] {
  return processesOf(name).filter((pid) => !isRoot(pid) && shares(pid, "/usr"));
}

/** The paths of the Unix sockets on which this very process listens. */
export function socketsOf(pid: number): string[] {
  const descriptors = tolerate(GONE_OR_HIDDEN, () => readdirSync(`/proc/${pid}/fd`)) ?? [];
  const held = new Set(descriptors.map((fd) => linkOf(pid, `fd/${fd}`)));
  return (readProcFile(pid, "net/unix") ?? "").split("\n").flatMap((line) => {
    const [, flags, inode, path] = /^\S+ \S+ \S+ (\S+) \S+ \S+ +(\d+) (\/.*)$/.exec(line) ?? [];
    const isHeld = flags === LISTENING && held.has(`socket:[${inode}]`);
    return path !== undefined && isHeld && shares(pid, path) ? [path] : [];
  });
}

/** Every value of an option, given as `--name value` or `--name=value`, with one dash or two. */
export function optionValues(daemon: Daemon | undefined, ...names: string[]): string[] {
  return (daemon?.args ?? []).flatMap((word, index, words) => {
    const [, name = "", value] = /^--?([^=]+)(?:=(.*))?$/s.exec(word) ?? [];
    return names.includes(name) ? [value ?? words[index + 1] ?? ""] : [];
  });
}

export function optionPath(daemon: Daemon | undefined, ...names: string[]): string | undefined {
  const value = optionValues(daemon, ...names).at(-1);
  return daemon && value ? resolve(daemon.directory, value) : undefined;
}

function processesOf(name: string): number[] {
  return allPids().filter((pid) => runs(pid, name));
}

/** Judged by the file, such as dockerd or dockerd-26.1, since a process chooses its own name. */
function runs(pid: number, name: string): boolean {
  return new RegExp(`^${name}(-(ce|current|[\\d.]+))?$`).test(basename(programOf(pid)));
}

/** After an upgrade this is the new program, which is the one that has to start next. */
function programOf(pid: number): string {
  return linkOf(pid, "exe")?.replace(/ \(deleted\)$/, "") ?? "";
}

function linkOf(pid: number, name: string): string | undefined {
  return tolerate(GONE_OR_HIDDEN, () => readlinkSync(`/proc/${pid}/${name}`));
}

function isRoot(pid: number): boolean {
  return /^Uid:\s+0\s+0\s/m.test(readProcFile(pid, "status") ?? "");
}

/** Whether `path` is the same file for that process as for this one. */
function shares(pid: number, path: string): boolean {
  const stat = (root: string): Stats | undefined =>
    tolerate([...GONE_OR_HIDDEN, "ENOTDIR"], () => statSync(root + path));
  return isSameFile(stat(`/proc/${pid}/root`), stat(""));
}
