// What /proc says about a process. Any process may vanish between two calls.
import { readdirSync, readFileSync, statSync } from "node:fs";
import { hasErrno, SliceError, tolerate } from "../base/errors.js";

/** PIDs are reused, but a PID and its start time identify one process within a boot. */
export type ProcessId = Readonly<{ pid: number; startTicks: number }>;

export const GONE_OR_HIDDEN = ["ENOENT", "ESRCH", "EACCES", "EPERM", "EINVAL"];

export function readProcFile(pid: number, name: string): string | undefined {
  return tolerate(GONE_OR_HIDDEN, () => readFileSync(`/proc/${pid}/${name}`, "utf8"));
}

let thisBoot: string | undefined;

export function bootId(): string {
  return (thisBoot ??= readFileSync("/proc/sys/kernel/random/boot_id", "utf8").trim());
}

export function allPids(): number[] {
  return readdirSync("/proc").map(Number).filter(Number.isInteger);
}

type Stat = Readonly<{ hasEnded: boolean; parentPid: number; startTicks: number }>;

function readStat(pid: number): Stat | undefined {
  const text = readProcFile(pid, "stat");
  if (!text) return undefined;
  // The name, in parentheses, may hold anything. Field 3 of proc(5) follows it.
  const fields = text.slice(text.lastIndexOf(")") + 2).split(" ", 20);
  // A process whose first thread has ended shows as a zombie while the others run.
  const hasEnded = (fields[0] === "Z" || fields[0] === "X") && Number(fields[17]) <= 1;
  return { hasEnded, parentPid: Number(fields[1]), startTicks: Number(fields[19]) };
}

export function identify(pid: number): ProcessId | undefined {
  const stat = readStat(pid);
  return stat && !stat.hasEnded ? { pid, startTicks: stat.startTicks } : undefined;
}

export function identifySelf(): ProcessId {
  const self = identify(process.pid);
  if (self) return self;
  const problem = "/proc does not list this process";
  throw new SliceError("HOST_FAULT", problem, "mount a /proc of this PID namespace");
}

export function isRunning({ pid, startTicks }: ProcessId): boolean {
  const stat = readStat(pid);
  return stat ? !stat.hasEnded && stat.startTicks === startTicks : isHidden(pid);
}

/** With hidepid, another user's process is missing from /proc, but kill(pid, 0) still finds it. */
export function isHidden(pid: number): boolean {
  try {
    process.kill(pid, 0);
  } catch (error) {
    if (!hasErrno(error, "EPERM")) return false;
  }
  return readStat(pid) === undefined;
}

export function parentOf(pid: number): number | undefined {
  return readStat(pid)?.parentPid;
}

export function commandLineOf(pid: number): string[] {
  return readProcFile(pid, "cmdline")?.split("\0").slice(0, -1) ?? [];
}

/** The namespace's inode. Only root can see that of another user's process. */
export function namespaceOf(pid: number, kind: "pid" | "mnt"): number | undefined {
  return tolerate(GONE_OR_HIDDEN, () => statSync(`/proc/${pid}/ns/${kind}`).ino);
}

/** The path in the hierarchy that has the memory controller, under cgroup v1 or v2. */
export function cgroupOf(pid: number): string | undefined {
  const text = readProcFile(pid, "cgroup") ?? "";
  return (/^\d+:(?:[^:\n]*,)?memory(?:,[^:\n]*)?:(.*)$/m.exec(text) ??
    /^0::(.*)$/m.exec(text))?.[1];
}

/** The cgroup itself, then its parent, and so on. The root is listed only for itself. */
export function enclosingCgroups(cgroup: string | undefined): string[] {
  const parts = cgroup?.split("/") ?? [];
  return parts.slice(1).map((_, dropped) => parts.slice(0, parts.length - dropped).join("/"));
}

export type ProcessNames = Readonly<{
  name: string;
  /** In the process's own PID namespace. */
  innerPid: number;
  /** In each PID namespace, from that of /proc to its own. */
  pids: readonly number[];
}>;

export function namesOf(pid: number): ProcessNames | undefined {
  const status = readProcFile(pid, "status");
  if (status === undefined) return undefined;
  const pids = /^NSpid:\t(.*)$/m.exec(status)?.[1]?.split("\t").map(Number) ?? [pid];
  return { name: /^Name:\t(.*)$/m.exec(status)?.[1] ?? "", innerPid: pids.at(-1) ?? pid, pids };
}
