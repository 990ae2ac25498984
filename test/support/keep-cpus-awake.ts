/**
 * Set-up for each file that measures time. A busy hypervisor can take milliseconds to wake a virtual
 * CPU that has gone idle, whatever the priority of the thread that needs it. So each CPU gets a loop
 * of the lowest priority, until the file's tests or their process end.
 */
import { spawn } from "node:child_process";
import { availableParallelism } from "node:os";
import { beforeAll } from "vitest";

const LOOP = ["--pdeathsig", "KILL", "chrt", "--idle", "0", "sh", "-c", "while :; do :; done"];

beforeAll(() => {
  const loops = Array.from({ length: availableParallelism() }, () =>
    spawn("setpriv", LOOP, { stdio: "ignore" }),
  );
  return () => {
    for (const loop of loops) loop.kill("SIGKILL");
  };
});
