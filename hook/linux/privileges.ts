// Says what this process is allowed to do on the host.
import { readFileSync } from "node:fs";
import { tolerate } from "../base/errors.js";
import { readProcFile } from "./processes.js";

const CAP_SYS_ADMIN = 21n;

/** False for uid 0 inside a user namespace, such as a rootless engine's. */
export function isHostRoot(): boolean {
  if (process.geteuid?.() !== 0) return false;
  const map = tolerate(["ENOENT"], () => readFileSync("/proc/self/uid_map", "utf8"));
  return map === undefined || /^\s*0\s+0\s/.test(map);
}

/** Mounting needs CAP_SYS_ADMIN, which root in an ordinary container lacks. */
export function canMount(): boolean {
  const mask = /^CapEff:\s*(\w+)/m.exec(readProcFile(process.pid, "status") ?? "")?.[1] ?? "0";
  return isHostRoot() && ((BigInt(`0x${mask}`) >> CAP_SYS_ADMIN) & 1n) === 1n;
}
