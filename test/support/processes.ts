/** Child processes, and waiting. */
import type { ChildProcess, ChildProcessWithoutNullStreams } from "node:child_process";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

export type Result = Readonly<{
  code: number | null;
  signal: NodeJS.Signals | null;
  stdout: string;
  stderr: string;
}>;

/** Everything that the child prints, once it has ended and its output is closed. */
export function outcome(child: ChildProcess, { keepStdout = true } = {}): Promise<Result> {
  let [stdout, stderr] = ["", ""];
  child.stdout
    ?.setEncoding("utf8")
    .on("data", (text: string) => (stdout += keepStdout ? text : ""));
  child.stderr?.setEncoding("utf8").on("data", (text: string) => (stderr += text));
  return new Promise((resolve, reject) => {
    child.on("error", reject).on("close", (code, signal) => {
      resolve({ code, signal, stdout, stderr });
    });
  });
}

/** The output of a command that must succeed. */
export function outputOf(result: Result, what: string): string {
  if (result.code === 0) return result.stdout;
  const ending = result.signal ?? `status ${result.code}`;
  throw new Error(`${what} ended with ${ending}\n${result.stderr}${result.stdout}`);
}

/** Polls until the probe gives something truthy, and returns that. */
export async function until<T>(
  what: string,
  probe: () => T | Promise<T>,
  deadlineMs = 60_000,
): Promise<NonNullable<Exclude<T, false>>> {
  const end = Date.now() + deadlineMs;
  for (let delayMs = 5; ; delayMs = Math.min(delayMs * 2, 100)) {
    const found = await probe();
    if (found) return found as NonNullable<Exclude<T, false>>;
    if (Date.now() > end) throw new Error(`gave up waiting for ${what}`);
    await sleep(delayMs);
  }
}

/** A program that answers each line on its stdin with a line of JSON. */
export class Dialogue {
  readonly ended: Promise<Result>;
  private readonly lines: AsyncIterator<string, undefined>;

  constructor(
    readonly child: ChildProcessWithoutNullStreams,
    { keepStdout = true } = {},
  ) {
    this.ended = outcome(child, { keepStdout });
    this.lines = createInterface(child.stdout)[Symbol.asyncIterator]();
    child.stdin.on("error", () => undefined); // its death shows as a missing answer
  }

  async ask(line: string): Promise<unknown> {
    this.child.stdin.write(`${line}\n`);
    const { value } = await this.lines.next();
    if (value !== undefined) return JSON.parse(value);
    const { code, signal, stderr } = await this.ended;
    throw new Error(`no answer to "${line}": the program ended with ${signal ?? code}\n${stderr}`);
  }

  /** Closes its input, and waits for it to end. */
  end(): Promise<Result> {
    this.child.stdin.end();
    return this.ended;
  }
}
