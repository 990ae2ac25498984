// The agent's configuration, which follows the file.
import { statSync } from "node:fs";
import { messageOf, tolerate } from "../base/errors.js";
import type { Config } from "../policy/config.js";
import { DEFAULT_CONFIG_PATH, loadConfig } from "../store/config-file.js";

export class LiveConfig {
  current: Config;
  readonly #path: string | undefined;
  #revision: string;

  constructor(path: string | undefined) {
    this.#path = path;
    this.#revision = this.#readRevision();
    this.current = loadConfig(path);
  }

  /** Rereads the file if it has changed, and returns what to log then. A broken file changes nothing. */
  refresh(): string | undefined {
    const revision = this.#readRevision();
    if (revision === this.#revision) return undefined;
    this.#revision = revision;
    try {
      const next = loadConfig(this.#path);
      const { stateDir, nvmlLibrary } = this.current;
      this.current = { ...next, stateDir, nvmlLibrary };
      const isPartial = next.stateDir !== stateDir || next.nvmlLibrary !== nvmlLibrary;
      return `reread the configuration${isPartial ? "; restart it to change stateDir or nvmlLibrary" : ""}`;
    } catch (error) {
      return `keeps its last configuration: ${messageOf(error)}`;
    }
  }

  #readRevision(): string {
    const stats = tolerate(["ENOENT", "EACCES", "ENOTDIR", "ELOOP"], () =>
      statSync(this.#path ?? DEFAULT_CONFIG_PATH),
    );
    return [stats?.ino, stats?.size, stats?.ctimeMs].join(" ");
  }
}
