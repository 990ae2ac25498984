// One running gpuslice-query, which keeps NVML open between reports.
import { type ChildProcessByStdio, spawn } from "node:child_process";
import { accessSync, constants } from "node:fs";
import type { Readable, Writable } from "node:stream";
import { withEmbeddedFile } from "../linux/embedded.js";
import { type Detail, QUERY_ASSET, queryArgv } from "./nvml.js";

export class QueryProcess {
  /** Settles once the process is gone, which after SIGKILL may still wait for the driver. */
  readonly exited: Promise<void>;
  readonly #child: ChildProcessByStdio<Writable, Readable, null>;
  readonly #output: AsyncIterator<string, undefined>;
  #hasReported = false;

  constructor(nvmlLibrary: string | undefined, detail: Detail) {
    const [argv0, ...args] = queryArgv(detail, nvmlLibrary);
    const child = withEmbeddedFile(QUERY_ASSET, (path) => {
      accessSync(path, constants.X_OK); // spawn would report a noexec mount only later
      // Detached, so that a terminal's signals reach only this process.
      return spawn(path, args, { argv0, detached: true, stdio: ["pipe", "pipe", "ignore"] });
    });
    this.exited = new Promise((resolve) => {
      for (const event of ["exit", "error"]) child.on(event, () => resolve());
    });
    child.stdin.on("error", () => undefined); // if it has ended, nextLine finds its output closed
    this.#child = child;
    this.#output = child.stdout.setEncoding("utf8")[Symbol.asyncIterator]();
  }

  /** The next report with its newline, or whatever was printed before the process ended. */
  async nextLine(): Promise<string> {
    if (this.#hasReported) this.#child.stdin.write("\n");
    this.#hasReported = true;
    let line = "";
    while (!line.endsWith("\n")) {
      const { value } = await this.#output.next();
      if (value === undefined) break;
      line += value;
    }
    return line;
  }

  /** Kills it, and lets this process exit without it. */
  abandon(): void {
    this.#child.kill("SIGKILL");
    this.#child.stdin.destroy();
    this.#child.stdout.destroy();
    this.#child.unref();
  }
}
