import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { PREAMBLE } from "../../../hook/integrations/slurm/oci-conf.js";
import { describeWith, GPUSLICE, HOST, makeBundle, ROOT, testHost } from "../../support/index.js";

const FRAGMENT = readFileSync(join(ROOT, "oci-config/engines/slurm-oci.conf"), "utf8");

describeWith(HOST, "--container on a node that has the mount points", () => {
  test("oci.conf calls gpuslice only in a slice", async () => {
    const host = await testHost();
    await host.must([GPUSLICE, "install", "mount-points"]);
    const preamble = PREAMBLE.exec(FRAGMENT)?.[0].replace("/usr/bin/gpuslice", "echo");
    const shell = ["sh", "-c", `${preamble}true`];
    expect(await host.must(shell)).toBe("");
    const inSlice = await host.must([GPUSLICE, "run", "--memory=2g", "--", ...shell]);
    expect(inSlice).toContain("slurm container");
  });

  test("the bundle is changed only in a slice, even if oci.conf calls gpuslice outside", async () => {
    const host = await testHost();
    await host.must([GPUSLICE, "install", "mount-points"]);
    const { dir } = makeBundle(host, { hooks: false });
    const read = () => readFileSync(join(dir, "config.json"), "utf8");
    const before = read();
    const call = [GPUSLICE, "slurm", "container", "--bundle", dir];
    await host.must(call);
    expect(read()).toBe(before);
    await host.must([GPUSLICE, "run", "--memory=2g", "--", ...call]);
    expect(read()).toContain("/etc/.gpuslice");
  });
});
