import { mkdirSync, writeFileSync } from "node:fs";
import { totalmem } from "node:os";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { CgroupMemory, readHostMemory } from "../../../hook/linux/free-memory.js";
import { scratchDir } from "../scratch.js";

function hierarchy(files: Record<string, string>): string {
  const top = scratchDir();
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(top, path)), { recursive: true });
    writeFileSync(join(top, path), `${text}\n`);
  }
  return top;
}

test("cgroup v2: each limit above the cgroup counts, and page cache is free", () => {
  const top = hierarchy({
    "a/memory.max": "1000",
    "a/memory.current": "900",
    "a/memory.stat": "anon 600\ninactive_file 200\nactive_file 100",
    "a/b/memory.max": "max",
    "a/b/memory.high": "500",
    "a/b/memory.current": "450",
  });
  expect(new CgroupMemory(`cgroup2 ${top} cgroup2 rw 0 0`).limitsOver("/a/b")).toEqual([
    { id: "/a/b/memory.high", limitBytes: 500, freeBytes: 50 },
    { id: "/a/memory.max", limitBytes: 1000, freeBytes: 400 },
  ]);
});

test("cgroup v1 is used where it has the memory controller", () => {
  const top = hierarchy({
    "memory.limit_in_bytes": "9223372036854771712",
    "a/memory.limit_in_bytes": "1000",
    "a/memory.usage_in_bytes": "900",
    "a/memory.stat": "inactive_file 1\ntotal_inactive_file 200\ntotal_active_file 100",
  });
  const mounts = `cgroup2 /unified cgroup2 rw 0 0\ncgroup ${top} cgroup rw,memory 0 0`;
  expect(new CgroupMemory(mounts).limitsOver("/a")).toEqual([
    { id: "/a/memory.limit_in_bytes", limitBytes: 1000, freeBytes: 400 },
  ]);
});

test("the host's figures are in bytes", () => {
  const { limitBytes, freeBytes } = readHostMemory();
  expect(limitBytes).toBe(totalmem());
  expect(freeBytes).toBeGreaterThan(0);
  expect(freeBytes).toBeLessThan(limitBytes);
});

test.each(["/", "/a"])("a limit on a cgroup namespace's root counts once for %s", (cgroup) => {
  const top = hierarchy({ "memory.max": "1000", "memory.current": "900" });
  expect(new CgroupMemory(`cgroup2 ${top} cgroup2 rw 0 0`).limitsOver(cgroup)).toMatchObject([
    { limitBytes: 1000, freeBytes: 100 },
  ]);
});
