// Gives a command's choice of GPUs back to the login shells that it starts. `su -` and `sudo -i`
// clear the environment, and CUDA would then start on a GPU where the limiter refuses all memory.
import { MIB } from "../base/units.js";
import type { Entry, Rootfs } from "./rootfs.js";

export const PROFILE_NAME = "profile";

/**
 * Writes a copy of /etc/profile that first sets `variables`, unless CUDA_VISIBLE_DEVICES is set
 * already. Returns the file that the copy has to cover, if there is a need for one.
 */
export function prepareProfile(
  rootfs: Rootfs,
  directory: Entry,
  variables: Readonly<Record<string, string>>,
): Entry | undefined {
  const assignments = Object.entries(variables).map(
    ([name, value]) => `${name}='${value.replaceAll("'", "'\\''")}'`,
  );
  const original = assignments.length > 0 ? rootfs.resolve("/etc/profile") : undefined;
  if (!original?.stats.isFile() || original.stats.size > MIB) return undefined;
  const line = `[ -n "\${CUDA_VISIBLE_DEVICES+set}" ] || export ${assignments.join(" ")} # gpuslice\n`;
  const content = Buffer.concat([Buffer.from(line), rootfs.read(original, 0, MIB)]);
  rootfs.makeFile(directory, PROFILE_NAME, content, original.stats.mode & 0o444);
  return original;
}
