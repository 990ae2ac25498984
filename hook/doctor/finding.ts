// The result of one of the doctor's checks. Its fields are the keys of `doctor --json`.
import { messageOf, SliceError } from "../base/errors.js";

/** "fail": limits do not hold, or cannot be set. "skip": the check could not be made. */
export type Status = "ok" | "skip" | "warn" | "fail";

export type Finding = Readonly<{ check: string; status: Status; detail: string; remedy?: string }>;

export function ok(check: string, detail: string): Finding {
  return { check, status: "ok", detail };
}

const withRemedy =
  (status: Status) =>
  (check: string, detail: string, remedy: string): Finding => ({ check, status, detail, remedy });

export const skip = withRemedy("skip");
export const warn = withRemedy("warn");
export const fail = withRemedy("fail");

export function findingOf(check: string, error: unknown): Finding {
  if (!(error instanceof SliceError)) {
    return fail(check, messageOf(error), "fix that, and run `gpuslice doctor` again");
  }
  return (error.code === "NOT_PERMITTED" ? skip : fail)(check, error.problem, error.remedy);
}

/** Turns an exception into a finding, so that the remaining checks still run. */
export function attempt(check: string, run: () => readonly Finding[]): readonly Finding[] {
  try {
    return run();
  } catch (error) {
    return [findingOf(check, error)];
  }
}
