/** Random requests, the command line that starts each, and the refusals that they may get. */
import { CLI, gpuFlags } from "../engines/docker.js";
import { annotationFlags, IMAGE } from "../engines/engine.js";
import type { Host } from "../support/index.js";
import { asUid } from "../users/users.js";
import type { Random } from "./random.js";
import { CAPACITY_MIB, type User, USERS } from "./server.js";

export const ENGINES = ["docker", "podman", "slurm", "root run", "user run"] as const;
export const PRIORITIES = ["high", "normal", "low"];
export const WAIT_MS = 2000;
const SHARD_MIB = CAPACITY_MIB / 8;

export type Request = Readonly<{
  engine: (typeof ENGINES)[number];
  user: User;
  memoryMib: number;
  /** The host's index of the one GPU that it names. With none, gpuslice or Slurm chooses. */
  gpu?: number;
  gpuCount: number;
  compute?: number;
  weight?: number;
  priority?: string;
  wait?: string;
  swap: boolean;
}>;

export const randomMemoryMib = (random: Random): number => random.between(2, 5) * SHARD_MIB;

/** Some users and some GPUs are far busier than the rest, so that quotas and cards fill up. */
export function randomRequest(random: Random, engine: Request["engine"]): Request {
  const maybe = <T>(probability: number, choices: readonly T[]): T | undefined =>
    random.chance(probability) ? random.pick(choices) : undefined;
  const user = random.pick(random.chance(0.25) ? USERS.slice(0, 4) : USERS);
  const common = { engine, user, compute: maybe(0.3, [20, 30, 50]), gpuCount: 1, swap: false };
  if (engine === "slurm") {
    const compute = maybe(0.3, [20, 25]); // no more than its shards come to
    return {
      ...common,
      compute,
      memoryMib: randomMemoryMib(random),
      priority: maybe(0.3, ["low"]),
    };
  }

  const swap = random.chance(0.6);
  const gpu = maybe(0.7, swap ? [3, 4, 4, 5, 5] : [2, 3, 4, 5, 6, 6, 7]);
  return {
    ...common,
    memoryMib: Math.max(randomMemoryMib(random), swap ? 4 * SHARD_MIB : 0),
    gpu,
    gpuCount: gpu === undefined && random.chance(0.3) ? 2 : 1,
    weight: maybe(0.3, [25, 200, 800]),
    priority: maybe(0.4, PRIORITIES),
    // While the agent is away, a user's command that does not wait would run with no reservation.
    wait: maybe(engine === "user run" && !swap ? 1 : 0.5, ["true", "true", `${WAIT_MS / 1000}s`]),
    swap,
  };
}

export function cliOf({ engine }: Request): string[] | undefined {
  return engine === "docker" ? CLI : engine === "podman" ? ["podman"] : undefined;
}

/** It runs a gpu-client that reads its commands from stdin. */
export function commandFor(
  request: Request,
  name: string,
  { host, podmanFlags }: Readonly<{ host: Host; podmanFlags: readonly string[] }>,
): string[] {
  const { engine, user, memoryMib, gpu, gpuCount, compute, weight, priority, wait, swap } = request;
  if (engine === "slurm") {
    const options = present({ "gpu-compute": compute, "gpu-priority": priority });
    const srun = ["srun", "--immediate=2", "--chdir=/", `--gres=shard:${memoryMib / SHARD_MIB}`];
    return [...asUid(user.uid), ...srun, ...asFlags(options), "gpu-client"];
  }

  const settings = present({
    ...{ memory: `${memoryMib}m`, compute, weight, priority, wait, swap: swap || undefined },
    gpus: gpu === undefined ? `auto:${gpuCount}` : `device=${host.gpu(gpu).uuid}`,
    user: engine === "user run" ? undefined : user.name,
  });
  const cli = cliOf(request);
  if (!cli) {
    const run = ["gpuslice", "run", `--name=${name}`, ...asFlags(settings), "--", "gpu-client"];
    return engine === "user run" ? [...asUid(user.uid), ...run] : run;
  }
  return [
    ...[...cli, "run", "--interactive", "--network=none", `--name=${name}`],
    ...(engine === "podman" ? podmanFlags : []),
    ...gpuFlags(host, host.gpus),
    ...[...annotationFlags({ request: settings }), IMAGE, "gpu-client"],
  ];
}

function present(settings: Record<string, unknown>): Record<string, string> {
  const given = Object.entries(settings).filter(([, value]) => value !== undefined);
  return Object.fromEntries(given.map(([key, value]) => [key, String(value)]));
}

function asFlags(settings: Record<string, string>): string[] {
  return Object.entries(settings).map(([key, value]) => `--${key}=${value}`);
}

/** The good reasons to say no on a full host, whose agent and driver fail now and then. */
const REFUSALS = {
  quota: /the quota of/,
  "no room":
    /cannot reserve|no room for|does not fit on|host RAM for swap|(ahead|first) in the queue/,
  "no GPU to choose": /no GPU has room|fewer than \d+ GPUs have room/,
  "it no longer fits": /does not fit beside the memory that cannot move/,
  "a slice did not move": /did not make room/,
  "a deadline in the queue": /gave up waiting: \w/,
  "no shards": /Unable to allocate resources/,
  "no agent": /agent[^\n]* is not running/,
  "no answer": /the agent stopped before it answered/,
  "a failed move": /a driver call failed|no channel to copy with/,
};

/** Throws if the text gives none of those. */
export function refusalIn(text: string): string {
  const found = Object.entries(REFUSALS).find(([, pattern]) => pattern.test(text));
  if (!found) throw new Error(`refused for no good reason: ${text}`);
  return found[0];
}
