/** A job's priority class follows its QOS, on a Slurm that keeps accounts. */
import { beforeAll, expect, test } from "vitest";
import { describeWith, until } from "../support/index.js";
import { configure } from "../support/slice-checks.js";
import { Cluster, needs } from "./cluster.js";

describeWith(needs("bookworm"), "Slurm with accounting", () => {
  const cluster = Cluster.forSuite("bookworm", { accounting: true });

  beforeAll(async () => {
    await cluster().host.must(["sacctmgr", "--immediate", "add", "qos", "interactive,scavenger"]);
    const trial = "sbatch --test-only --qos=scavenger --wrap true";
    await until("the controller to hear of them", async () => !(await cluster().run(trial)).code);
  });

  async function sliceOf(options: string) {
    const qosPriority = { interactive: "high", scavenger: "low" };
    configure(cluster().host, { slurm: { qosPriority } });
    await (await cluster().client(`--gres=shard:2 ${options}`)).must("context");
    return (await cluster().slices())[0];
  }

  test.each([
    ["--qos=interactive", "high", "QOS interactive"],
    ["--qos=scavenger", "low", "QOS scavenger"],
    ["--qos=interactive --gpu-priority=normal", "normal", "--gpu-priority"],
    ["", "normal", null],
    ["--export=ALL,SLURM_JOB_QOS=interactive", "normal", null],
  ])("srun %s is %s", async (options, priority, prioritySource) => {
    expect(await sliceOf(options)).toMatchObject({ priority, prioritySource });
  });
});
