/** Reads a host's history, and does to the host what a reboot would. */
import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { GPUSLICE, type Host, until } from "../support/index.js";

export const HISTORY = "/var/lib/gpuslice/history";
export const SPOOL = "/run/gpuslice/spool";

export async function rowsOf(host: Host, by = "slice", command = [GPUSLICE]) {
  return JSON.parse(await host.must([...command, "report", "--json", "--by", by])).rows;
}

/** Waits until no save is due or running. */
export async function saved(host: Host) {
  await until("the history to be saved", async () => {
    if (existsSync(host.path(`${SPOOL}/due`))) return false;
    return (await host.run(["flock", "--nonblock", `${SPOOL}/lock`, "true"])).code === 0;
  });
}

/** A new boot id and an empty state directory, with no hook called. */
export async function reboot(host: Host) {
  const file = `/run/boot-${randomUUID()}`;
  host.write(file, `${randomUUID()}\n`);
  await host.must(["mount", "--bind", file, "/proc/sys/kernel/random/boot_id"]);
  await host.must(["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/run/gpuslice"]);
}
