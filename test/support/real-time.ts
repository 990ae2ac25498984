/** Keeps a simulated host's processes from waiting for a CPU, for tests that depend on milliseconds. */
import { spawn, spawnSync } from "node:child_process";
import { availableParallelism } from "node:os";

/** The driver is above the commands, since they wait for it. */
export const REAL_TIME = { driver: ["chrt", "--rr", "2"], command: ["chrt", "--rr", "1"] };
export const ORDINARY = { driver: [], command: [] };

export const allowsRealTime = (): boolean =>
  spawnSync("env", [...REAL_TIME.driver, "true"]).status === 0;

/**
 * A busy hypervisor can take milliseconds to wake a virtual CPU that has gone idle, whatever the
 * priority of the thread that needs it. So each CPU gets a loop of the lowest priority, until the
 * returned function is called or this process ends.
 */
export function keepCpusAwake(): () => void {
  const args = ["--pdeathsig", "KILL", "chrt", "--idle", "0", "sh", "-c", "while :; do :; done"];
  const loops = Array.from({ length: availableParallelism() }, () =>
    spawn("setpriv", args, { stdio: "ignore" }),
  );
  return () => {
    for (const loop of loops) loop.kill("SIGKILL");
  };
}
