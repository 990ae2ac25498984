import * as fs from "node:fs";
import { expect, test } from "vitest";
import { PREFIX } from "../engines/engine.js";
import { describeWith, GPUSLICE, outputOf, testHost } from "../support/index.js";
import { becomeDebian, cached, needs } from "./cluster.js";

const STACK = "/etc/slurm/plugstack.conf";
const PLUGIN = `${PREFIX}/slurm/gpuslice.so`;

async function slurmHost() {
  const host = await testHost();
  await becomeDebian(host, "trixie");
  host.write("/etc/slurm/slurm.conf", "ClusterName=test\n");
  return { host, read: (path) => fs.readFileSync(host.path(path), "utf8") };
}

describeWith(needs("trixie", "bookworm"), "install slurm", () => {
  test("shows its changes, can run twice, and is undone by uninstall", async () => {
    const { host, read } = await slurmHost();
    const gpuslice = async (...args) => outputOf(await host.gpuslice(...args), args.join(" "));
    const before = read(STACK);
    const line = `required ${PLUGIN} hook=${PREFIX}/gpuslice\n`;

    expect(await gpuslice("install", "slurm", "--dry-run")).toContain(`+${line}`);
    expect(fs.existsSync(host.path(PLUGIN))).toBe(false);
    await gpuslice("install", "slurm");
    expect([read(STACK), read(`${STACK}.before-gpuslice`)]).toEqual([before + line, before]);
    expect(await gpuslice("install", "slurm")).toContain("Nothing to change.");

    await gpuslice("uninstall", "slurm");
    expect([read(STACK), fs.existsSync(host.path(PLUGIN))]).toEqual([before, false]);
  });

  test("doctor finds a plugin that is missing, or of another release", async () => {
    const { host } = await slurmHost();
    const doctor = async () => (await host.gpuslice("doctor", "--no-proof", "--json")).stdout;
    expect(await doctor()).toContain("does not list the plugin");
    outputOf(await host.gpuslice("install", "slurm"), "install");
    expect(await doctor()).toContain("fits this release");
    await host.must(["sed", "-i", "s/for Slurm 0x180b/for Slurm 0x170b/", PLUGIN]);
    expect(await doctor()).toContain("built for Slurm 23.11, and this host runs 24.11");
  });

  test.each([
    ["no headers", ["--include", "/var"], {}, /no slurm\/spank.h in \/var; .*libslurm-dev/],
    ["no compiler", [], { CC: "/no/cc" }, /cannot build .* with \/no\/cc/],
    [
      "another release's headers",
      ["--include", "/run/old"],
      {},
      /are of Slurm 22.05, and this host runs 24.11/,
    ],
    ["a path that Slurm cannot read", ["--prefix", "/run/a b"], {}, /cannot take the path/],
  ])("with %s, it says so and changes nothing", async (_, args, env, words) => {
    const { host, read } = await slurmHost();
    fs.cpSync(cached("bookworm/usr/include/slurm"), host.path("/run/old/slurm"), {
      recursive: true,
    });
    const before = read(STACK);
    const { code, stderr } = await host.run([GPUSLICE, "install", "slurm", ...args], { env });
    expect(stderr).toMatch(words);
    expect([code === 0, read(STACK)]).toEqual([false, before]);
  });
});
