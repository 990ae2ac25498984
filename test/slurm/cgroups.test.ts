/** Slurm as most sites run it: with cgroups, an extern step, and a private /tmp for each job. */
import { readFileSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { expectNothingLeft } from "../engines/checks.js";
import { killOf, startAgent } from "../agent/agent.js";
import { describeWith, GiB, H100, outputOf, cgroupV1 } from "../support/index.js";
import { Cluster, needs, RELEASES, shardBytes, totalsIn } from "./cluster.js";

for (const { suite, release } of RELEASES) {
  describeWith([...needs(suite), cgroupV1], `Slurm ${release} with cgroups`, () => {
    const cluster = Cluster.forSuite(suite, { cgroups: true });
    const allocate = () => cluster().allocate(`-w ${cluster().nodes[0]} --gres=shard:2`);

    test("the record has the job's cgroup, with its tasks in it", async () => {
      const id = await allocate();
      const client = await cluster().client(`--jobid=${id}`);
      expect((await client.must("context", "meminfo")).total).toBe(shardBytes(2));
      const [{ cgroup, gpus }] = await cluster().slices();
      expect(cgroup).toMatch(new RegExp(`/job_${id}$`));
      expect(readFileSync(`/proc/${client.pid}/cgroup`, "utf8")).toContain(`${cgroup}/step_0`);
      expect(gpus[0].processes).toMatchObject([{ hostPid: client.pid }]);
      await client.end();
    });

    test("the slice lasts from step to step, until the job ends", async () => {
      const { host } = cluster();
      const id = await allocate();
      const step = `srun --jobid=${id} gpu-client context meminfo`;
      await cluster().must(`srun --jobid=${id} --gres=none true`);
      expect((await cluster().run(`${step} 'alloc 30g'`)).stderr).toContain("peaked at");

      outputOf(await host.gpuslice("update", id, "--memory", "3g"), "gpuslice update");
      const { stdout, stderr } = await cluster().run(step);
      expect([totalsIn(stdout), stderr]).toEqual([[3 * GiB], ""]);

      await host.must(["scancel", id]);
      await expectNothingLeft(host);
    });

    test("an adopted login is not limited, but the guard stops it", async () => {
      const { host } = cluster();
      await startAgent(host);
      await cluster().must(`srun --jobid=${await allocate()} true`);
      const [{ cgroup, gpus }] = await cluster().slices();
      const login = await host.client({ env: { CUDA_VISIBLE_DEVICES: gpus[0].uuid } });
      // What pam_slurm_adopt has slurmstepd do.
      writeFileSync(`/sys/fs/cgroup/memory${cgroup}/step_extern/cgroup.procs`, `${login.pid}`);
      expect((await login.must("context", "meminfo")).total).toBe(H100.usableBytes);
      await login.must("alloc 30g");
      expect(await killOf(host, login.pid)).toMatchObject({ engine: "slurm" });
    });

    test("a refused batch job drains no node", async () => {
      const id = await cluster().submit("--gres=shard:2 --gpu-memory=30g", "echo started");
      const { state, output } = await cluster().outcome(id);
      expect(state).toBe("FAILED");
      expect(output).toMatch(/^gpuslice: --gpu-memory asks for 30 GiB[^\n]*\n$/);
    });

    test("after uninstall, running steps stay limited and new ones are not", async () => {
      const { host } = cluster();
      const client = await cluster().client(`-w ${cluster().nodes[0]} --gres=shard:2`);
      outputOf(await host.gpuslice("uninstall", "slurm"), "gpuslice uninstall");
      expect((await client.must("context", "meminfo")).total).toBe(shardBytes(2));
      expect(await cluster().must("srun --gres=shard:2 ls -A /etc")).not.toContain(".gpuslice");
      await client.end();
      await expectNothingLeft(host);
    });
  });
}
