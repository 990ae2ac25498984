// The limiter cannot be switched off by accident, and does not disturb the programs that load it.
import { execFileSync } from "node:child_process";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import {
  CONTAINERS,
  Container,
  GiB,
  HOST,
  LIBRARIES,
  NATIVE,
  OUT_OF_MEMORY,
  type Spec,
  addFile,
  describeWith,
  exportsOf,
  glibcNeededBy,
  program,
  testHost,
} from "../support/index.js";
import { clientAfter, gpuStatusOf, testSlice } from "./slices.js";

const LIMITER = join(NATIVE, "libgpuslice.so");
const GREEDY = ["context 0 bare", "alloc 1g", "alloc 6g"];

describeWith(CONTAINERS, "the limit", () => {
  test.each<Record<string, string>>([
    { GPUSLICE_MEMORY: "64g", CUDA_DEVICE_MEMORY_LIMIT: "64g", NVIDIA_GPU_MEMORY_LIMIT: "65536" },
    { LD_LIBRARY_PATH: `/tmp:${LIBRARIES}` },
    { LD_PRELOAD: `${LIBRARIES}/libm.so.6` },
    { LD_PRELOAD: "" },
  ])("holds for a process that exports %o", async (env) => {
    const { container } = await testSlice({ memory: "2g" });
    const client = await container.client({ env });
    expect((await client.must("context", "meminfo")).total).toBe(2 * GiB);
    expect((await client.ask("alloc 6g")).status).toBe(OUT_OF_MEMORY);
  });

  test("holds for a process with no environment", async () => {
    const { container } = await testSlice({ memory: "2g" });
    const client = await container.client({}, ["env", "-i"]);
    await client.must("context");
    expect((await client.ask("alloc 6g")).status).toBe(OUT_OF_MEMORY);
  });

  test("holds for libraries opened with RTLD_DEEPBIND", async () => {
    const { container } = await testSlice({ memory: "2g" });
    const client = await clientAfter(container, "deepbind", "context");
    expect((await client.ask("alloc 6g")).status).toBe(OUT_OF_MEMORY);
    await client.must("cycle 1g 3 managed", "alloc 6g managed");
    expect((await client.must("meminfo")).free).toBeLessThan(GiB / 2);
    expect((await client.must("nvml-memory 0")).total).toBe(2 * GiB);
  });
});

describeWith(CONTAINERS, "the limiter", () => {
  test("prints nothing when it refuses, and counts it for the host", async () => {
    const { container } = await testSlice({ memory: "2g", compute: "30" });
    expect(await container.exec(["gpu-client", ...GREEDY])).toMatchObject({
      stdout: '{"status":0,"id":0}\n{"status":0,"id":0}\n{"status":2,"id":1}\n',
      stderr: "",
    });
    expect(container.output()).toBe("");
    expect((await gpuStatusOf(container)).refusals).toBe(1);
  });

  test("changes nothing for a program that never uses the GPU", async () => {
    const host = await testHost();
    const built = join(host.dir, "bystander");
    execFileSync("cc", ["-o", built, join(import.meta.dirname, "bystander.c")]);
    const edit = (_: Spec, rootfs: string) => addFile(rootfs, built, "/usr/bin/bystander");
    const plain = await Container.run(host, { args: ["bystander"], edit });
    expect(plain).toMatchObject({ code: 0, stdout: expect.stringContaining("waiting: 3,") });
    const request = { memory: "2g", compute: "30" };
    expect(await Container.run(host, { args: ["bystander"], edit, request })).toEqual(plain);
  });

  test.each([
    ["are missing", undefined],
    ["are empty", ""],
    ["are of another format", "x".repeat(3 << 20)],
  ])("refuses video memory when the files of its region %s", async (_, content) => {
    const host = await testHost({ gpus: 1 });
    mkdirSync(join(host.dir, "lib/any"), { recursive: true });
    addFile(host.dir, LIMITER, "lib/any/libgpuslice.so");
    if (content !== undefined)
      for (const name of ["limits", "usage", "census"]) host.write(join(host.dir, name), content);
    const env = { LD_PRELOAD: join(host.dir, "lib/any/libgpuslice.so") };
    for (const route of ["device", "heap"]) {
      const commands = ["gpu-client", "context 0 bare", `alloc 2m ${route}`];
      expect((await host.run(commands, { env })).code, route).toBe(1);
    }
    expect((await host.driver.truth()).peakBytes).toBe(0);
    expect(await host.must(["echo", "others run"], { env })).toBe("others run\n");
  });
});

describeWith([...HOST, program("objdump")], "the libraries", () => {
  test.each(["libgpuslice.so", "libnvidia-ml.so.1"])("%s needs only glibc 2.17", (name) => {
    expect(glibcNeededBy(join(NATIVE, name))).toBeLessThanOrEqual(17);
  });

  test("export a short list", () => {
    expect(exportsOf(LIMITER)).toEqual([
      "__asan_default_options",
      "dlopen",
      "gpuslice_view",
      "ioctl",
    ]);
    const nvml = exportsOf(join(NATIVE, "libnvidia-ml.so.1"));
    expect(nvml.filter((name) => !name.startsWith("nvml"))).toEqual([]);
  });
});
