/** A suite whose needs are missing skips and says why, except in CI, where it fails. */
import { existsSync } from "node:fs";
import { release } from "node:os";
import { delimiter, join } from "node:path";
import { describe, test } from "vitest";
import { EARLIER } from "./paths.js";

/** A description of what is missing, or undefined if the need is met. */
export type Need = string | undefined;

export function findProgram(name: string): string | undefined {
  const directories = [...(process.env.PATH ?? "").split(delimiter), "/usr/sbin", "/sbin"];
  const candidates = name.includes("/")
    ? [name]
    : directories.map((directory) => join(directory, name));
  return candidates.find((path) => existsSync(path));
}

/** A program on the PATH, or any file by its path. */
export function program(name: string): Need {
  return findProgram(name) ? undefined : name;
}

export const root: Need = process.getuid?.() === 0 ? undefined : "root";

const kernel: Need =
  release().localeCompare("5.19", "en", { numeric: true }) >= 0 ? undefined : "Linux 5.19";

export const cgroupV1: Need = existsSync("/sys/fs/cgroup/devices") ? undefined : "cgroup v1";

/** What a simulated host needs. */
export const HOST: Need[] = [root, kernel, ...["cc", "make", "busybox", "unshare"].map(program)];

/** What containers on it need. */
export const CONTAINERS: Need[] = [...HOST, program("runc")];

/** What a comparison with an earlier build needs. */
export const earlierBuild: Need = existsSync(EARLIER)
  ? undefined
  : `${EARLIER}, which test/support/setup.sh builds`;

/** `describe`, for a suite that has needs. */
export function describeWith(needs: readonly Need[], title: string, body: () => void): void {
  const missing = needs.filter((need) => need !== undefined).join(", ");
  if (!missing) {
    describe(title, body);
  } else if (process.env.CI === "true") {
    test(title, () => {
      throw new Error(`this suite needs ${missing}, and CI may not skip it`);
    });
  } else {
    console.warn(`skipped "${title}": needs ${missing}`);
    describe.skip(`${title} (needs ${missing})`, body);
  }
}
