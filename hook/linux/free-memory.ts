// How much more RAM can be used: on the host, and under each memory cgroup that has a limit.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { tolerate } from "../base/errors.js";
import { KIB } from "../base/units.js";
import { enclosingCgroups } from "./processes.js";

/** `freeBytes` includes page cache, which the kernel drops before it runs out of memory. */
export type FreeMemory = Readonly<{ id: string; limitBytes: number; freeBytes: number }>;

/** Cgroup v1 shows "no limit" as a number close to 2^63. */
const NO_LIMIT_BYTES = 2 ** 62;

const VERSIONS = [
  {
    mount: /^\S+ (\S+) cgroup \S*\bmemory\b/m,
    limits: [
      ["memory.limit_in_bytes", "memory.usage_in_bytes"],
      ["memory.memsw.limit_in_bytes", "memory.memsw.usage_in_bytes"],
    ],
    cache: ["total_active_file", "total_inactive_file"],
  },
  {
    mount: /^\S+ (\S+) cgroup2 /m,
    // Above memory.high the kernel throttles the cgroup, and cannot reclaim pinned pages.
    limits: [
      ["memory.max", "memory.current"],
      ["memory.high", "memory.current"],
    ],
    cache: ["active_file", "inactive_file"],
  },
] as const;

export function readHostMemory(): FreeMemory {
  const text = readFileSync("/proc/meminfo", "utf8");
  const bytesOf = (name: string): number => fieldOf(text, `${name}:`) * KIB;
  return { id: "host", limitBytes: bytesOf("MemTotal"), freeBytes: bytesOf("MemAvailable") };
}

export function hostRamBytes(): number {
  return readHostMemory().limitBytes;
}

/** Reads each cgroup once, so one reader serves one decision. */
export class CgroupMemory {
  readonly #mounts: string;
  readonly #known = new Map<string, FreeMemory[]>();

  /** `mounts` is in the format of /proc/self/mounts. */
  constructor(mounts = readFileSync("/proc/self/mounts", "utf8")) {
    this.#mounts = mounts;
  }

  /** One entry for each limit of the cgroup and of those above it. `cgroup` is as `cgroupOf` gives it. */
  limitsOver(cgroup: string): FreeMemory[] {
    // In a cgroup namespace, the root has a limit too.
    return [...new Set([...enclosingCgroups(cgroup), "/"])].flatMap((each) => {
      const found = this.#known.get(each) ?? this.#read(each);
      this.#known.set(each, found);
      return found;
    });
  }

  #read(cgroup: string): FreeMemory[] {
    const version = VERSIONS.find(({ mount }) => mount.test(this.#mounts));
    const top = version?.mount.exec(this.#mounts)?.[1];
    if (!version || top === undefined) return [];
    const read = (name: string): string | undefined =>
      tolerate(["ENOENT", "ENODEV", "EACCES", "EOPNOTSUPP", "ENOTSUP"], () =>
        readFileSync(join(top, cgroup, name), "utf8"),
      );
    return version.limits.flatMap(([limitFile, usageFile]) => {
      const limitBytes = Number(read(limitFile));
      if (!(limitBytes < NO_LIMIT_BYTES)) return []; // also "max", or no such file
      const stat = read("memory.stat") ?? "";
      const cacheBytes = version.cache.reduce((total, name) => total + fieldOf(stat, name), 0);
      const usedBytes = Math.max(0, Number(read(usageFile) ?? 0) - cacheBytes);
      return { id: join(cgroup, limitFile), limitBytes, freeBytes: limitBytes - usedBytes };
    });
  }
}

function fieldOf(text: string, name: string): number {
  return Number(new RegExp(`^${name} +(\\d+)`, "m").exec(text)?.[1] ?? 0);
}
