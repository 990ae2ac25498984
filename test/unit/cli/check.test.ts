import { expect, test } from "vitest";
import { describeWith, HOST, testHost } from "../../support/index.js";

describeWith(HOST, "check, where it cannot see the GPUs or the slices", () => {
  async function check(config: object) {
    const host = await testHost();
    host.write("/run/file", "");
    host.write("/etc/gpuslice/config.json", JSON.stringify(config));
    return host.gpuslice("check", "--annotation", "gpuslice.memory=8g");
  }

  test("says nothing of a driver that is not installed", async () => {
    expect(await check({ nvmlLibrary: "/nonexistent.so" })).toMatchObject({ code: 0, stderr: "" });
  });

  test("warns of any other failure, and still shows the request", async () => {
    expect(await check({ stateDir: "/run/file" })).toMatchObject({
      code: 0,
      stdout: expect.stringContaining("8 GiB"),
      stderr: expect.stringMatching(/whether it fits: cannot list the slices in \/run\/file/),
    });
  });
});
