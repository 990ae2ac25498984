// Libraries that hook mmap, munmap or ioctl see what they see outside a slice, and hide nothing.
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { expect, test } from "vitest";
import {
  CONTAINERS,
  Container,
  GiB,
  LIBRARIES,
  SIM,
  type Spec,
  addFile,
  describeWith,
  librariesOf,
  program,
  testHost,
  until,
} from "../support/index.js";
import { gpuStatusOf, testSlice } from "./slices.js";

const HOOK = "libhook.so";
const UCX = "libucs.so.0";
const ALLOCATORS = ["libtcmalloc_minimal.so.4", "libjemalloc.so.2"];
const installed = (library: string) => program(join(LIBRARIES, library));

/** Copies one of the host's libraries into a rootfs, with those that it needs. */
function addLibrary(rootfs: string, name: string): void {
  const path = join(LIBRARIES, name);
  for (const file of [path, ...librariesOf(path)]) addFile(rootfs, file);
}

/** Runs hooked.c outside a slice and in one. A linked library comes after the limiter. */
async function runBothWays(library: string, order: string, mode: string, flags: string[] = []) {
  const host = await testHost();
  const cc = (output: string, source: string, ...more: string[]) => {
    const files = ["-o", join(host.dir, output), join(import.meta.dirname, source)];
    execFileSync("cc", ["-D_GNU_SOURCE", ...files, ...more]);
  };
  cc(HOOK, "hook-library.c", "-shared", "-fPIC", ...flags);
  const linked = order === "linked" ? ["-Wl,--no-as-needed", `-l:${library}`] : [];
  cc("hooked", "hooked.c", `-L${host.dir}`, `-L${SIM}`, ...linked, "-l:libcuda.so.1");
  const edit = (_: Spec, rootfs: string) => {
    addFile(rootfs, join(host.dir, "hooked"), "/usr/bin/hooked");
    if (library === HOOK) addFile(rootfs, join(host.dir, HOOK), join(LIBRARIES, HOOK));
    else addLibrary(rootfs, library);
  };
  // Under a shell, since timeout cannot end a container's first process.
  const preload = order === "linked" ? "" : library;
  const args = ["sh", "-c", `timeout 20 env LD_PRELOAD=${preload} /bin/hooked ${mode}; exit $?`];
  const outside = await Container.run(host, { args, edit });
  const inside = await Container.run(host, { args, edit, request: { memory: "2g" } });
  return { outside, inside };
}

describeWith([...CONTAINERS, installed(UCX)], "a library that hooks calls", () => {
  test.each([
    ["linked", "calls", "gnu"],
    ["linked", "calls", "sysv"],
    ["linked", "deepbind", "gnu"],
    ["preloaded", "calls", "gnu"],
  ])("sees each one once: %s, %s, %s hash table", async (order, mode, hash) => {
    const { outside, inside } = await runBothWays(HOOK, order, mode, [`-Wl,--hash-style=${hash}`]);
    expect(outside.stdout).toMatch(/^took 64 MiB.*\nmmap [1-9].*, munmap [1-9].*, ioctl [1-9]/);
    expect(inside).toEqual(outside);
  });

  test.each(["linked", "preloaded"])("UCX sees managed memory unmapped: %s", async (order) => {
    const { outside, inside } = await runBothWays(UCX, order, "ucx");
    expect(outside.stdout).toMatch(/^took 64 MiB, UCX saw [1-9]/);
    expect(inside).toEqual(outside);
  });

  test.each(["linked", "preloaded"])("may call the driver in a fork: %s", async (order) => {
    const { outside, inside } = await runBothWays(HOOK, order, "fork");
    expect(outside.code).toBe(0);
    expect(inside).toEqual(outside);
  });
});

describeWith([...CONTAINERS, ...ALLOCATORS.map(installed)], "an allocator", () => {
  test.each(ALLOCATORS)("%s, preloaded, hides no managed memory", async (name) => {
    const edit = (_: Spec, rootfs: string) => addLibrary(rootfs, name);
    const { host, container } = await testSlice({ memory: "2g" }, { edit });
    const client = await container.client({ env: { LD_PRELOAD: name } });
    await client.must("context", "alloc 1g managed");
    expect((await gpuStatusOf(container)).managedBytes).toBe(GiB);
    await client.must("alloc 6g managed", "manage 0 touch", "manage 1 touch");
    const { usedBytes, residentBytes } = await host.driver.process(client.hostPid);
    expect(usedBytes + residentBytes).toBeLessThanOrEqual(2 * GiB);
    await client.must("free 0", "free 1");
    await until("the release", async () => (await gpuStatusOf(container)).managedBytes === 0);
  });

  test.each(ALLOCATORS)("%s, linked, leaves the program as it is outside", async (name) => {
    const { outside, inside } = await runBothWays(name, "linked", "calls");
    expect(outside.stdout).toMatch(/^took 64 MiB/);
    expect(inside).toEqual(outside);
  });
});
