// Which processes this one can see in /proc, and how their PIDs and start times appear to it.
import { readFileSync } from "node:fs";
import { tolerate } from "../base/errors.js";
import { namespaceOf, readProcFile } from "./processes.js";

/** PROC_PID_INIT_INO. Every process of the machine has a PID in this namespace. */
const INITIAL_PID_NAMESPACE = 0xeffffffc;

export type ProcessView = Readonly<{
  /** Undefined if /proc belongs to another PID namespace than this process does. */
  pidNamespace: number | undefined;
  isInitialNamespace: boolean;
  /** What the time namespace adds to every start time in /proc, in seconds. */
  bootTimeOffset: number;
  /** /proc is mounted with hidepid, and this process is not exempt. */
  hidesProcesses: boolean;
}>;

let view: ProcessView | undefined;

export function processView(): ProcessView {
  return (view ??= readView());
}

function readView(): ProcessView {
  const read = (name: string): string =>
    tolerate(["ENOENT"], () => readFileSync(`/proc/self/${name}`, "utf8")) ?? "";
  const isOwnProc = read("status").includes(`\nNSpid:\t${process.pid}\n`);
  const pidNamespace = isOwnProc ? namespaceOf(process.pid, "pid") : undefined;
  const [, seconds = 0, nanoseconds = 0] =
    /^boottime +(\S+) +(\S+)/m.exec(read("timens_offsets")) ?? [];
  return {
    pidNamespace,
    isInitialNamespace: pidNamespace === INITIAL_PID_NAMESPACE,
    bootTimeOffset: Number(seconds) + Number(nanoseconds) / 1e9,
    hidesProcesses: readProcFile(1, "stat") === undefined,
  };
}
