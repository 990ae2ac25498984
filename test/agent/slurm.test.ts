import { expect, test } from "vitest";
import { Cluster, needs } from "../slurm/cluster.js";
import { describeWith, GiB, GPUSLICE } from "../support/index.js";
import { guardLog, killOf, startAgent } from "./agent.js";
import { findingOf } from "../support/slice-checks.js";

for (const cgroups of [false, true]) {
  describeWith(needs("bookworm"), `a Slurm job (cgroups: ${cgroups})`, () => {
    const cluster = Cluster.forSuite("bookworm", { cgroups });

    test("is resized by its id, and guarded across its steps", async () => {
      const { host, nodes } = cluster();
      await startAgent(host);
      const id = await cluster().allocate(`-w ${nodes[0]} --gres=shard:2`);
      const step = () => cluster().client(`--jobid ${id} --overlap`);
      const [honest, offender] = [await step(), await step()];
      await host.must([GPUSLICE, "update", id, "--memory", "30g"]);
      expect(await honest.must("context", "alloc 25g", "meminfo")).toMatchObject({
        total: 30 * GiB,
      });

      await offender.must("context", "alloc 10g raw");
      expect(await killOf(host, offender.hostPid)).toMatchObject({ engine: "slurm", id });
      await honest.must("pid");
      expect(guardLog(host)).toHaveLength(1);
    });

    test("has a plugin that the doctor checks", async () => {
      const { host } = cluster();
      const status = async () => (await findingOf(host, "slurm")).status;
      const plugin = "/usr/local/libexec/gpuslice/slurm/gpuslice.so";
      expect(await status()).toBe("ok");
      await host.must(["mv", plugin, `${plugin}.away`]);
      expect(await status()).toBe("fail");
      await host.must(["mv", `${plugin}.away`, plugin]);
    });
  });
}
