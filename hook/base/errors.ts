// The error type that users see, its exit statuses, and helpers for errors from system calls.
import { writeSync } from "node:fs";
import { escapeControls } from "./text.js";

/** The exit status that goes with each kind of failure. 2 means that the input is at fault. */
const EXIT_STATUS = {
  BAD_USAGE: 2,
  BAD_REQUEST: 2,
  BAD_CONFIG: 2,
  BAD_DOCUMENT: 2,
  NO_GPU: 1,
  OVER_CAPACITY: 1,
  OVER_QUOTA: 1,
  UNSUPPORTED_GPU: 1,
  UNSUPPORTED_IMAGE: 1,
  NOT_FOUND: 1,
  NOT_PERMITTED: 1,
  HOST_FAULT: 1,
  // The statuses that a shell uses.
  COMMAND_NOT_RUNNABLE: 126,
  COMMAND_NOT_FOUND: 127,
} as const;

export type ErrorCode = keyof typeof EXIT_STATUS;

/** A failure that the user can act on: what went wrong, and what to do about it. */
export class SliceError extends Error {
  readonly code: ErrorCode;
  readonly problem: string;
  readonly remedy: string;

  constructor(code: ErrorCode, problem: string, remedy: string, options?: ErrorOptions) {
    super(`${problem}; ${remedy}`, options);
    this.code = code;
    this.problem = problem;
    this.remedy = remedy;
  }
}

/** For a remedy. `install agent` only writes the unit, and changes nothing if that is there. */
export const AGENT_START_COMMAND =
  "`sudo gpuslice install agent && sudo systemctl enable --now gpuslice-agent`";

/** Prints the failure and sets the exit status. Only the two main programs call this. */
export function reportFailure(error: unknown): void {
  process.exitCode = error instanceof SliceError ? EXIT_STATUS[error.code] : 1;
  tolerate(["EPIPE", "EAGAIN"], () => writeSync(2, `${reportOf(error)}\n`));
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** What went wrong, without the remedy. */
export function problemOf(error: unknown): string {
  return error instanceof SliceError ? error.problem : messageOf(error);
}

/** The message to print, with control characters escaped. */
export function reportOf(error: unknown): string {
  return `gpuslice: ${messageOf(error).split("\n").map(escapeControls).join("\n")}`;
}

/** Whether a system call failed with one of these names, such as "ENOENT". */
export function hasErrno(error: unknown, ...names: readonly string[]): boolean {
  return error instanceof Error && "code" in error && names.includes(String(error.code));
}

/** Runs `action`, and returns undefined if it fails with one of the expected error names. */
export function tolerate<T>(names: readonly string[], action: () => T): T | undefined {
  try {
    return action();
  } catch (error) {
    if (hasErrno(error, ...names)) return undefined;
    throw error;
  }
}
