/** A slurmstepd that runs in its job's namespaces, and not in the host's. */
import { expect, test } from "vitest";
import { expectNothingLeft } from "../engines/checks.js";
import {
  Client,
  Container,
  CONTAINERS,
  describeWith,
  GiB,
  GPUSLICE,
  program,
  testHost,
} from "../support/index.js";
import { gpusliceAsUser, ps, TWO_GIB } from "../support/slice-checks.js";
import { Cluster, needs, shardBytes } from "./cluster.js";

const CGROUP_V1 = program("/sys/fs/cgroup/freezer/tasks");

describeWith([...needs("trixie"), CGROUP_V1], "Slurm 24.11 with EntireStepInNS", () => {
  const files = {
    "job_container.conf": "AutoBasePath=true\nBasePath=/run/tmp-%n EntireStepInNS=true\n",
  };
  const cluster = Cluster.forSuite("trixie", { cgroups: true, files });

  test("any user sees a job's usage, which lasts from step to step", async () => {
    const { host, nodes } = cluster();
    const id = await cluster().allocate(`-w ${nodes[0]} --gres=shard:2`);
    const client = await cluster().client(`--jobid=${id}`);
    expect((await client.must("context", "alloc 4g", "meminfo")).total).toBe(shardBytes(2));
    const asUser = await gpusliceAsUser(host);
    expect((await ps(host, asUser))[0].gpus[0].usedBytes).toBeGreaterThan(4 * GiB);
    await client.end();
    expect((await ps(host, asUser))[0].gpus[0].peakBytes).toBeGreaterThan(4 * GiB);
    const refused = await cluster().run(`srun --jobid=${id} gpu-client context 'alloc 30g'`);
    expect(refused.stderr).toContain("peaked at");

    await host.must(["scancel", id]);
    await expectNothingLeft(host);
  });
});

// Slurm 25.11 can give a job a PID namespace. A shell takes the place of its slurmstepd, and makes the
// plugin's calls.
const STEP = `job="--job=12 --node=n1 --daemon=$$"
  ticket=$("$0" slurm begin $job --name=12 --gres='shard:2(2/8)' --node-gres=gpu:1,shard:8 \\
    --slurm-conf=/etc/slurm/slurm.conf | sed -n 's/^ticket=//p')
  unshare --mount sh -c 'nsenter --mount --target $2 "$0" slurm attach --ticket="$1" &&
    exec gpu-client' "$0" "$ticket" $$
  "$0" slurm end $job --ticket="$ticket"`;

describeWith(CONTAINERS, "a step in its job's PID and mount namespaces", () => {
  test("has its usage shown, is not released, and releases no other slice", async () => {
    const host = await testHost({ gpus: 1 });
    const gres = `Name=gpu File=/dev/nvidia${host.gpu().minor}\nName=shard Count=8\n`;
    host.write("/etc/slurm/gres.conf", gres);
    const before = await Container.start(host, { request: TWO_GIB });
    const step = host.spawn([
      "unshare",
      "--pid",
      "--fork",
      "--mount-proc",
      "sh",
      "-c",
      STEP,
      GPUSLICE,
    ]);
    const client = await Client.over(step, (pid) => pid);
    expect((await client.must("context", "alloc 4g", "meminfo")).total).toBe(shardBytes(2));
    const after = await Container.start(host, { request: TWO_GIB });

    const slices = await ps(host);
    expect(slices.map(({ name }) => name)).toEqual([before.id, "12", after.id]);
    expect(slices[1].gpus[0].usedBytes).toBeGreaterThan(4 * GiB);
    expect((await client.end()).stderr).toBe("");
    expect((await ps(host)).map(({ name }) => name)).toEqual([before.id, after.id]);
  });
});
