// The two files by which waiting slices and the agent learn of each other.
import {
  closeSync,
  constants,
  existsSync,
  fstatSync,
  openSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { tolerate } from "../base/errors.js";
import { withFile } from "../linux/files.js";
import { isLocked, tryReadLockFile } from "../linux/locks.js";
import { prepareStateDir } from "./lock.js";
import { hostPaths } from "./paths.js";

/** Set before a waiting record is written, so that an idle agent has only this one file to look at. */
export function setQueueMarker(stateDir: string, isSet: boolean): void {
  const { queue } = hostPaths(stateDir);
  if (isSet) writeFileSync(queue, "", { mode: 0o644 });
  else rmSync(queue, { force: true });
}

export function hasQueueMarker(stateDir: string): boolean {
  return existsSync(hostPaths(stateDir).queue);
}

/** The agent's lock on its file, which the kernel drops if it dies. Several agents can share it. */
export class AgentLock {
  #fd: number | undefined;

  constructor(private readonly stateDir: string) {}

  /** Takes it again if the state directory was cleared. */
  hold(): void {
    if (this.#fd !== undefined && fstatSync(this.#fd).nlink > 0) return;
    if (this.#fd !== undefined) closeSync(this.#fd);
    this.#fd = undefined;
    prepareStateDir(this.stateDir);
    this.#fd = openSync(
      hostPaths(this.stateDir).agent,
      constants.O_RDONLY | constants.O_CREAT,
      0o600,
    );
    tryReadLockFile(this.#fd);
  }
}

/** Only root can tell. */
export function isAgentRunning(stateDir: string): boolean {
  return tolerate(["ENOENT"], () => withFile(hostPaths(stateDir).agent, "r", isLocked)) ?? false;
}
