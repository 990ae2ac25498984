/** A host with three ordinary users, and the agent running as its unit would run it. */
import { appendFileSync } from "node:fs";
import { startAgentAsUnit } from "../agent/agent.js";
import { GPUSLICE, type Host, testHost } from "../support/index.js";
import { configure } from "../support/slice-checks.js";

export const UIDS = { ann: 61001, ben: 61002, cy: 61003 };
export type Name = keyof typeof UIDS;
export const SOCKET = "/run/gpuslice/agent.sock";

export const firstSubuid = (name: Name) => 1_000_000 + (UIDS[name] % 10) * 65536;

/** A user's `gpuslice run` leaves files in TMPDIR. Those in /dev/shm go with the host. */
export const asUid = (uid: number) => [
  "setpriv",
  `--reuid=${uid}`,
  `--regid=${uid}`,
  "--clear-groups",
  "env",
  "TMPDIR=/dev/shm",
];

/** The command line that runs the rest as that user. */
export const as = (name: Name, ...command: string[]) => [...asUid(UIDS[name]), ...command];

export async function addUsers(host: Host): Promise<void> {
  await host.must(["cp", GPUSLICE, "/usr/bin/gpuslice"]); // the checkout may be root's alone
  for (const [name, uid] of Object.entries(UIDS)) {
    appendFileSync(host.path("/etc/passwd"), `${name}:x:${uid}:${uid}::/:/bin/sh\n`);
    appendFileSync(host.path("/etc/group"), `${name}:x:${uid}:\n`);
    for (const file of ["/etc/subuid", "/etc/subgid"])
      appendFileSync(host.path(file), `${name}:${firstSubuid(name as Name)}:65536\n`);
  }
}

export async function sharedHost(settings = {}, gpus = 2) {
  const host = await testHost({ gpus });
  await addUsers(host);
  configure(host, { userSlices: true, ...settings });
  return { host, agent: await startAgentAsUnit(host) };
}

/** A gpu-client under that user's `gpuslice run`. */
export function runAs(host: Host, name: Name, ...flags: string[]) {
  return host.client({}, as(name, "gpuslice", "run", ...flags, "--"));
}

/** The command line of that user's own Podman, with the image in /run/image.tar loaded. */
export async function rootlessPodman(host: Host, name: Name, runtime = "crun"): Promise<string[]> {
  const home = `/run/home-${name}`;
  await host.must(["install", "-d", "-o", String(UIDS[name]), "-g", String(UIDS[name]), home]);
  const cli = as(name, "env", "-C", home, `HOME=${home}`, `XDG_RUNTIME_DIR=${home}`, "podman");
  cli.push("--log-level=fatal", "--storage-driver=vfs", `--runtime=${runtime}`);
  await host.must([...cli, "load", "--input", "/run/image.tar"]);
  return cli;
}
