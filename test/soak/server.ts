/** The shared server: its GPUs, users and quotas, with Docker and Podman beside Slurm. */
import { appendFileSync, existsSync } from "node:fs";
import { join } from "node:path";
import { Docker } from "../engines/docker.js";
import { unpacked } from "../engines/engine.js";
import { setUpPodman } from "../engines/podman.js";
import { addFile, findProgram, GPUSLICE, type Host, librariesOf, MiB } from "../support/index.js";
import { configure } from "../support/slice-checks.js";

/** What slices may have of each GPU. The GPUs are small, since swap takes real host RAM. */
export const CAPACITY_MIB = 768;
/** The driver takes 8 MiB for each context, which no limit counts. */
const RESERVED_MIB = 64;
export const HOST_MEMORY_MIB = 3072;
export const SEED = Number(process.env.GPUSLICE_TEST_SEED ?? 1);
/** The short one makes slices run from host RAM. The default outlasts the faults that are injected. */
const SWAP_TIMEOUT_MS = SEED % 2 === 1 ? 4000 : 30_000;

const CARD_BYTES = (CAPACITY_MIB + RESERVED_MIB) * MiB;
export const GPUS = Array.from({ length: 8 }, () => ({
  totalBytes: CARD_BYTES,
  usableBytes: CARD_BYTES,
}));

export type User = Readonly<{ name: string; uid: number }>;
export const USERS: User[] = Array.from({ length: 20 }, (_, at) => ({
  name: `user${at}`,
  uid: 62000 + at,
}));
const LAB = USERS.slice(0, 4);

export type Quota = Readonly<{ users: readonly User[]; memoryMib: number; slices: number }>;
const OWN = { memoryMib: 1024, slices: 2 };
const GROUP = { memoryMib: 1536, slices: 4 };
export const QUOTAS: Quota[] = [
  ...USERS.map((user) => ({ users: [user], ...OWN })),
  { users: LAB, ...GROUP },
];

/** Takes a host on which Slurm runs. Returns the flags that each `podman run` needs. */
export async function setUpServer(host: Host): Promise<string[]> {
  addEnginePrograms(host);
  addFile(host.path("/"), GPUSLICE, "/usr/bin/gpuslice"); // the checkout may be root's alone
  for (const { name, uid } of USERS) {
    appendFileSync(host.path("/etc/passwd"), `${name}:x:${uid}:${uid}::/:/bin/sh\n`);
    appendFileSync(host.path("/etc/group"), `${name}:x:${uid}:\n`);
  }
  appendFileSync(host.path("/etc/group"), `lab:x:62100:${LAB.map(({ name }) => name).join()}\n`);
  configure(host, {
    reservedMemory: `${RESERVED_MIB}m`,
    userSlices: true,
    swap: { hostMemory: `${HOST_MEMORY_MIB}m`, timeout: `${SWAP_TIMEOUT_MS / 1000}s` },
    quotas: {
      "*": { memory: `${OWN.memoryMib}m`, slices: OWN.slices, priority: "high" },
      "@lab": { memory: `${GROUP.memoryMib}m`, slices: GROUP.slices },
      root: { memory: "1t" },
    },
  });
  await (await Docker.start(host)).install();
  const podmanFlags = await setUpPodman(host);
  host.defer(() => host.run(["podman", "rm", "--all", "--force"])); // those that a failure leaves
  return podmanFlags;
}

/** Slurm's host has a minimal Debian, which lacks Podman and the libraries of both engines. */
function addEnginePrograms(host: Host): void {
  const programs = ["podman", "conmon", "crun"].map((name) => findProgram(name)!);
  const docker = ["sbin/dockerd", "bin/docker", "bin/containerd"].map((path) =>
    join(unpacked("docker-26"), "usr", path),
  );
  const libraries = librariesOf(...programs, ...docker);
  for (const file of [...programs, ...libraries])
    if (!existsSync(host.path(file))) addFile(host.path("/"), file);
}
