import { expect, test } from "vitest";
import { Container, CONTAINERS, describeWith, testHost } from "../support/index.js";
import { configure } from "../support/slice-checks.js";

describeWith(CONTAINERS, "check", () => {
  const check = (host, request: string, ...flags: string[]) =>
    host.gpuslice("check", "--annotation", `gpuslice.${request}`, ...flags);

  test("and ps warn of a limit in which no CUDA context fits", async () => {
    const host = await testHost();
    const warning = /256 MiB may be too small for a CUDA context/;
    expect((await check(host, "memory=256m")).stderr).toMatch(warning);
    expect((await check(host, "memory=1g")).stderr).toBe("");
    await Container.start(host, { request: { memory: "256m" } });
    expect((await host.gpuslice("ps")).stdout).toMatch(warning);
  });

  test("says what the host's default, maximum and slices make of a request", async () => {
    const host = await testHost({ gpus: 2 });
    await Container.start(host, { request: { memory: "78g" } });
    configure(host, { default: { memory: "4g" }, maximum: { compute: 50 } });
    const { stdout } = await check(host, "weight=7");
    expect(stdout).toMatch(/GPU 0: refused: cannot reserve 4 GiB/);
    expect(stdout).toContain(
      "GPU 1: memory 4 GiB (default.memory), cap 50% (maximum.compute), weight 7",
    );

    const json = await check(host, "compute=60", "--json");
    expect(JSON.parse(json.stdout)).toEqual({ compute: { percent: 60 } });
    expect(json).toMatchObject({
      code: 0,
      stderr: expect.stringMatching(/over this host's maximum of 50%/),
    });
  });

  test("applies the configuration also where there is no driver", async () => {
    const host = await testHost();
    configure(host, {
      nvmlLibrary: "/nonexistent.so",
      default: { weight: 9 },
      maximum: { memory: "8g" },
    });
    expect((await check(host, "memory=9g")).stdout).toContain(
      "refused: gpuslice.memory is above maximum.memory",
    );
    expect((await check(host, "compute=30")).stdout).toMatch(
      /On this host:\n +memory +8 GiB.*\n.*30%.*\n +weight +9/,
    );
  });
});
