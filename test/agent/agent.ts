/** A running `gpuslice agent`. */
import { existsSync, readFileSync } from "node:fs";
import type { Container } from "../support/container.js";
import type { Host } from "../support/host.js";
import { GPUSLICE } from "../support/paths.js";
import { outcome, until } from "../support/processes.js";

export async function startAgent(host: Host, ...args: string[]) {
  const child = host.spawn([GPUSLICE, "agent", ...args]);
  const ended = outcome(child);
  let said = "";
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (said += text));
  await until("the agent to start", () => said.includes("agent started") || child.exitCode);
  if (child.exitCode) throw new Error((await ended).stderr);
  return { child, ended, said: () => said };
}

/** From the host's own network. */
export function scrape(host: Host, url = "http://127.0.0.1:9477/metrics") {
  return host.must(["busybox", "wget", "-qO-", url]);
}

export function guardLog(host: Host) {
  const path = host.path("/var/log/gpuslice.log");
  const lines = existsSync(path) ? readFileSync(path, "utf8").trim().split("\n") : [];
  return lines.map((line) => JSON.parse(line)).filter(({ action }) => action);
}

/**
 * Shows that the guard has had its chance: it has killed one offender after another in a slice of
 * its own, and each took as many rounds as a wrongful kill would.
 */
export async function letGuardLook(host: Host, decoy: Container, times = 2) {
  for (let done = 0; done < times; done++) {
    const offender = await decoy.client();
    await offender.must("context", "alloc 4g raw");
    await killOf(host, offender.hostPid);
  }
}

export function killOf(host: Host, hostPid: number) {
  const isOfIt = ({ offender }) => offender.pid === hostPid;
  return until(`the guard to act on ${hostPid}`, () => guardLog(host).find(isOfIt));
}
