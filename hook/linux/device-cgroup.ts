// A process's device cgroup, which decides the device nodes that it may open.
import { accessSync, constants, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { hasErrno } from "../base/errors.js";
import { readProcFile } from "./processes.js";

export type DeviceCgroup = Readonly<{ version: 1 | 2; directory: string }>;

/** Undefined if the process has ended, or the hierarchy is not mounted here. */
export function deviceCgroupOf(pid: number): DeviceCgroup | undefined {
  const lines = readProcFile(pid, "cgroup") ?? "";
  const v1 = /^\d+:(?:[^:\n]*,)?devices(?:,[^:\n]*)?:(.*)$/m.exec(lines)?.[1];
  const path = v1 ?? /^0::(.*)$/m.exec(lines)?.[1];
  const mount = v1 === undefined ? /^\S+ (\S+) cgroup2 /m : /^\S+ (\S+) cgroup \S*\bdevices\b/m;
  const top = mount.exec(readFileSync("/proc/self/mounts", "utf8"))?.[1];
  if (path === undefined || top === undefined) return undefined;
  return { version: v1 === undefined ? 2 : 1, directory: join(top, path) };
}

/**
 * Those of the host's device nodes that the cgroup of `pid` denies. Under cgroup v2 the rules are
 * BPF programs, which cannot be read back as a list. So this process joins the cgroup for a moment
 * and asks the kernel. Without the right to do that, it reports none.
 */
export function deniedNodes(pid: number, nodes: readonly string[]): string[] {
  const [own, theirs] = [deviceCgroupOf(process.pid), deviceCgroupOf(pid)];
  if (!own || !theirs || !joinCgroup(theirs)) return [];
  try {
    return nodes.filter(isDenied);
  } finally {
    joinCgroup(own);
  }
}

function joinCgroup({ directory }: DeviceCgroup): boolean {
  try {
    writeFileSync(`${directory}/cgroup.procs`, "0", { flag: "r+" });
    return true;
  } catch {
    return false;
  }
}

function isDenied(node: string): boolean {
  try {
    accessSync(node, constants.R_OK | constants.W_OK);
    return false;
  } catch (error) {
    return hasErrno(error, "EPERM");
  }
}
