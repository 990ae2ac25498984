// A process's device cgroup, which decides the device nodes that it may open.
import { accessSync, constants, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { hasErrno } from "../base/errors.js";
import { readProcFile } from "./processes.js";

export type DeviceCgroup = Readonly<{ version: 1 | 2; directory: string }>;

/** How each version shows in /proc/self/mounts and in /proc/PID/cgroup. A host with both uses v1. */
const HIERARCHIES = [
  {
    version: 1,
    mount: /^\S+ (\S+) cgroup \S*\bdevices\b/m,
    line: /^\d+:(?:[^:\n]*,)?devices(?:,[^:\n]*)?:(.*)$/m,
  },
  { version: 2, mount: /^\S+ (\S+) cgroup2 /m, line: /^0::(.*)$/m },
] as const;

/** Undefined if the process has ended, or the hierarchy is not mounted here. */
function deviceCgroupOf(pid: number): DeviceCgroup | undefined {
  const lines = readProcFile(pid, "cgroup") ?? "";
  const mounts = readFileSync("/proc/self/mounts", "utf8");
  for (const { version, mount, line } of HIERARCHIES) {
    const [top, path] = [mount.exec(mounts)?.[1], line.exec(lines)?.[1]];
    if (top !== undefined && path !== undefined) return { version, directory: join(top, path) };
  }
  return undefined;
}

/** Undefined also if it is this process's, which a change would then affect too. */
export function separateDeviceCgroupOf(pid: number): DeviceCgroup | undefined {
  const theirs = deviceCgroupOf(pid);
  return theirs?.directory === deviceCgroupOf(process.pid)?.directory ? undefined : theirs;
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
