/** Keeps a simulated host's processes from waiting for a CPU, for tests that depend on milliseconds. */
import { spawnSync } from "node:child_process";

/** The driver is above the commands, since they wait for it. */
export const REAL_TIME = { driver: ["chrt", "--rr", "2"], command: ["chrt", "--rr", "1"] };
export const ORDINARY = { driver: [], command: [] };

export const allowsRealTime = (): boolean =>
  spawnSync("env", [...REAL_TIME.driver, "true"]).status === 0;
