// Hides the GPUs that a rootless container did not get. The agent never enters a user's namespaces,
// and the container's cgroup may be the user's whole session. So the user's own process covers the
// device nodes: the hook, or for a container that has to wait, a process that the hook leaves behind.
// That process has the caller's lock, and the agent lets the container go on once the lock is gone.
import { closeSync } from "node:fs";
import { SliceError } from "../base/errors.js";
import { hideGpus } from "../inject/gpu-nodes.js";
import { childProcess } from "../linux/child-process.js";
import { isRunning } from "../linux/processes.js";
import { type Inventory, isActive } from "../policy/types.js";
import { type Hiding, readRecord, type Slice } from "../store/records.js";
import { takeCallersLock } from "../store/user-files.js";
import { minorsOutside } from "./queue.js";
import { waitUntilActive } from "./wait.js";

export type HidingTask = Readonly<{
  stateDir: string;
  key: string;
  hiding: Hiding;
  inventory: Inventory;
}>;

export function hideNowOrLater(task: HidingTask, slice: Slice): void {
  const lock = takeCallersLock(task.stateDir, slice);
  try {
    // The agent looks at the lock only after it has made the record active, so neither is missed.
    const current = readRecord(task.stateDir, task.key);
    if ("unusable" in current || isActive(current)) {
      hideOnceActive(task);
      return;
    }
    childProcess()
      .spawn("/proc/self/exe", ["hide-gpus", JSON.stringify(task)], {
        argv0: "gpuslice",
        cwd: "/",
        detached: true,
        stdio: ["ignore", "ignore", "ignore", lock],
      })
      .unref();
  } finally {
    closeSync(lock);
  }
}

/** It gives up when the container ends, or the slice's deadline passes. */
export function hideOnceActive({ stateDir, key, hiding, inventory }: HidingTask): void {
  const checkRunning = ({ holders }: Slice): void => {
    if (holders.some(isRunning)) return;
    throw new SliceError("NOT_FOUND", "the container has ended", "start it again");
  };
  const slice = waitUntilActive(stateDir, key, () => undefined, checkRunning);
  checkRunning(slice);
  hideGpus({ ...hiding, cgroup: undefined }, minorsOutside(slice.gpus, hiding.minors, inventory));
}
