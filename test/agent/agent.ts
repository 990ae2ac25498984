/** Starts `gpuslice agent`, and reads its metrics and the log. */
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import type { Container } from "../support/container.js";
import type { Host } from "../support/host.js";
import { GPUSLICE, ROOT } from "../support/paths.js";
import { outcome, until } from "../support/processes.js";

export function startAgent(host: Host, ...args: string[]) {
  return launch(host, [GPUSLICE, "agent", ...args]);
}

/** With the capabilities and NoNewPrivileges of the unit that ships, and a service's environment. */
export function startAgentAsUnit(host: Host) {
  const unit = readFileSync(join(ROOT, "packaging/gpuslice-agent.service"), "utf8");
  const kept = [...unit.matchAll(/^CapabilityBoundingSet=(.*)$/gm)]
    .flatMap(([, names]) => names.split(" "))
    .map((name) => `+${name.slice("CAP_".length).toLowerCase()}`);
  const restrictions = ["--no-new-privs", `--bounding-set=-all,${kept.join(",")}`];
  return launch(host, [
    "env",
    "-C",
    "/",
    "-u",
    "HOME",
    "setpriv",
    ...restrictions,
    GPUSLICE,
    "agent",
  ]);
}

async function launch(host: Host, command: string[]) {
  const child = host.spawn(command);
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

/** The first series of `gpuslice_NAME` that has the label, or NaN. */
export function valueOf(metrics: string, name: string, ...labels: string[]) {
  const isIt = (line) =>
    new RegExp(`^gpuslice_${name}[{ ]`).test(line) && labels.every((label) => line.includes(label));
  return Number(metrics.split("\n").find(isIt)?.split(" ").at(-1));
}

/** The entries of the host's log file. */
export function logOf(host: Host) {
  const path = host.path("/var/log/gpuslice.log");
  const lines = existsSync(path) ? readFileSync(path, "utf8").split("\n") : [];
  return lines.filter(Boolean).map((line) => JSON.parse(line));
}

export function guardLog(host: Host) {
  return logOf(host).filter(({ action }) => action);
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
