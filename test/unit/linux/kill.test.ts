import { spawn } from "node:child_process";
import { once } from "node:events";
import { expect, onTestFinished, test } from "vitest";
import { identify } from "../../../hook/linux/processes.js";
import { killProcess } from "../../../hook/linux/kill.js";

test("a kill reaches the process that was meant, and no other with its PID", async () => {
  const child = spawn("cat");
  onTestFinished(() => void child.kill());
  const meant = identify(child.pid!)!;

  expect(killProcess({ ...meant, startTicks: meant.startTicks - 1 })).toBe(false);
  child.stdin.write("alive");
  await once(child.stdout, "data");

  expect(killProcess(meant)).toBe(true);
  expect(await once(child, "exit")).toEqual([null, "SIGKILL"]);
  expect(killProcess(meant)).toBe(false);
});
