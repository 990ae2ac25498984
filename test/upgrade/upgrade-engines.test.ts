// What the earlier build's `install` wrote for each engine goes on working. A package upgrade
// replaces only the executable, so the earlier wrapper and Slurm plugin then call this build.
import { existsSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { expectLimited, expectNothingLeft, started } from "../engines/checks.js";
import { containerdNeeds, ctr, startContainerd } from "../engines/containerd.js";
import { DAEMON_JSON, Docker, dockerLike, dockerNeeds, gpuFlags } from "../engines/docker.js";
import { annotationFlags, clientIn, makeImage, PREFIX } from "../engines/engine.js";
import { podmanNeeds, setUpPodman } from "../engines/podman.js";
import { Cluster, needs as slurmNeeds, shardBytes } from "../slurm/cluster.js";
import {
  describeWith,
  EARLIER,
  earlierBuild,
  GiB,
  GPUSLICE,
  type Host,
  OUT_OF_MEMORY,
  testHost,
  until,
} from "../support/index.js";
import { findingOf, ps } from "../support/slice-checks.js";

const replaceExecutable = (host: Host) => host.must(["install", GPUSLICE, `${PREFIX}/gpuslice`]);

function isMentionedIn(host: Host, file: string): boolean {
  return existsSync(host.path(file)) && readFileSync(host.path(file), "utf8").includes("gpuslice");
}

const ENGINES = [
  {
    name: "docker",
    needs: dockerNeeds(),
    file: DAEMON_JSON,
    async start(host: Host) {
      const docker = await Docker.start(host);
      await docker.install(EARLIER);
      return docker.engine();
    },
  },
  {
    name: "containerd",
    needs: containerdNeeds("docker-26"),
    file: "/etc/containerd/config.toml",
    start: async (host: Host) => ctr(host, await startContainerd(host, "docker-26", 2, EARLIER)),
  },
  {
    name: "podman",
    needs: podmanNeeds,
    file: "/usr/share/containers/oci/hooks.d/zz-gpuslice.json",
    async start(host: Host) {
      const flags = [...(await setUpPodman(host, makeImage(host), EARLIER)), ...gpuFlags(host)];
      return dockerLike(host, ["podman"], (job) => [...flags, ...annotationFlags(job)]);
    },
  },
];

for (const { name, needs, file, start } of ENGINES) {
  describeWith([...needs, earlierBuild], `${name}, set up by the earlier build,`, () => {
    test("works with this build, which can install over it and uninstall it", async () => {
      const host = await testHost({ gpus: 1 });
      const engine = await start(host);
      const old = await started(engine);

      await replaceExecutable(host);
      const fresh = await started(engine);
      await expectLimited(engine, old);
      await expectLimited(engine, fresh);
      const slices = await ps(host);
      expect(slices).toHaveLength(2);

      await host.must([GPUSLICE, "install", name]);
      expect(await findingOf(host, name)).toMatchObject({ status: "ok" });
      for (const { key } of slices) await host.must([GPUSLICE, "update", key, "--memory=4g"]);
      const client = await clientIn(engine, old);
      expect((await client.must("context", "alloc 3g", "meminfo")).total).toBe(4 * GiB);
      await client.end();
      await engine.restart(fresh);
      await expectLimited(engine, fresh);

      for (const container of [old, fresh]) await engine.remove(container);
      await expectNothingLeft(host);
      expect(isMentionedIn(host, file)).toBe(true);
      await host.must([GPUSLICE, "uninstall", name]);
      expect(isMentionedIn(host, file)).toBe(false);
    });
  });
}

describeWith([...slurmNeeds("trixie"), earlierBuild], "Slurm, set up by the earlier build,", () => {
  const current = Cluster.forSuite("trixie", { installer: EARLIER });

  test("works with this build, which can install over it and uninstall it", async () => {
    const cluster = current();
    const { host } = cluster;
    const expectTotal = async (client, bytes: number) => {
      expect((await client.must("context", "meminfo")).total).toBe(bytes);
      expect((await client.ask(`alloc ${bytes}`)).status).toBe(OUT_OF_MEMORY);
    };
    cluster.configure({ slurm: { compute: "cap" } });
    const job = await cluster.allocate("--gres=shard:2");
    const step = `--jobid=${job} --overlap`;
    const old = await cluster.client(step);

    await replaceExecutable(host);
    const laterStep = await cluster.client(step);
    const fresh = await cluster.client("--gres=shard:2 --gpu-memory=8g --gpu-compute=10");
    await expectTotal(old, shardBytes(2));
    await expectTotal(laterStep, shardBytes(2));
    await expectTotal(fresh, 8 * GiB);
    const caps = (await ps(host)).map(({ gpus }) => gpus[0].computePercent);
    expect(caps.sort()).toEqual([10, 25]);

    await host.must([GPUSLICE, "install", "slurm"]);
    const reinstalled = await cluster.client(step);
    await host.must([GPUSLICE, "update", job, "--memory=4g"]);
    await expectTotal(reinstalled, 4 * GiB);
    for (const client of [old, laterStep, fresh, reinstalled]) await client.end();
    await cluster.must(`scancel ${job}`);
    await until("the slices to end", async () => (await ps(host)).length === 0);
    await expectNothingLeft(host);

    expect(isMentionedIn(host, "/etc/slurm/plugstack.conf")).toBe(true);
    await host.must([GPUSLICE, "uninstall", "slurm"]);
    expect(isMentionedIn(host, "/etc/slurm/plugstack.conf")).toBe(false);
  });
});
