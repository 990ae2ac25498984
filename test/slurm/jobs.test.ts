import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { expectNothingLeft, hideExecutable } from "../engines/checks.js";
import { describeWith, GiB, GPUSLICE, H100, OUT_OF_MEMORY, until } from "../support/index.js";
import { Cluster, needs, RELEASES, shardBytes, totalsIn } from "./cluster.js";

const QUARTER = shardBytes(2);
const LOOK = "gpu-client context meminfo";
const OVERREACH = "gpu-client context 'alloc 10g' 'alloc 30g'";
const PEAK_LINE =
  /gpuslice: job \d+ peaked at 10\.5 GiB of its 19\.79 GiB of GPU memory on \w+; 1 allocation of 30 GiB was refused\n$/;

for (const { suite, release } of RELEASES) {
  describeWith(needs(suite), `Slurm ${release}`, () => {
    const cluster = Cluster.forSuite(suite);

    describe("shards", () => {
      test("2 of 8 are a quarter of the memory, with a matching weight", async () => {
        const { host, nodes } = cluster();
        expect(await cluster().must("srun -V")).toContain(release);
        const client = await cluster().client(`-w ${nodes[0]} --gres=shard:2`);
        expect((await client.must("context", "meminfo")).total).toBe(QUARTER);
        expect((await client.must("nvml-memory")).total).toBe(QUARTER);
        while ((await client.ask("alloc 1g")).status === 0);
        const { usedBytes } = await host.driver.truth();
        expect(usedBytes).toBeLessThanOrEqual(QUARTER);
        expect(usedBytes).toBeGreaterThan(QUARTER - GiB);

        const [slice] = await cluster().slices();
        expect(slice).toMatchObject({ engine: "slurm", name: slice.id, cgroup: null });
        expect(slice.gpus).toMatchObject([
          { uuid: host.gpu(0).uuid, weight: 200, computePercent: null },
        ]);
        expect(slice.gpus[0].processes).toMatchObject([{ hostPid: client.pid }]);
        await client.end();
        await expectNothingLeft(host);
        expect(await host.must(["ls", "-A", "/etc"])).not.toMatch(/preload|\.gpuslice/);
      });

      test("all that Slurm puts on a node fits, each on its own GPU, also as caps", async () => {
        const { host, nodes } = cluster();
        cluster().configure({ slurm: { compute: "cap" } });
        const clients = [];
        for (const shards of [5, 8, 3]) {
          const client = await cluster().client(`-w ${nodes[1]} --gres=shard:${shards}`);
          expect((await client.must("context", "meminfo")).total).toBe(shardBytes(shards));
          clients.push(client);
        }
        expect((await cluster().slices()).map(({ gpus }) => gpus[0])).toMatchObject([
          { uuid: host.gpu(2).uuid, computePercent: 62.5 },
          { uuid: host.gpu(3).uuid, computePercent: null },
          { uuid: host.gpu(2).uuid, computePercent: 37.5 },
        ]);
        await Promise.all(clients.map((client) => client.end()));
      });

      test("belong to the job's user, and a task gets no other job's mounts", async () => {
        const { nodes } = cluster();
        const start = () => cluster().client(`-w ${nodes[0]} --gres=shard:1`);
        const mountsOf = ({ pid }) =>
          readFileSync(`/proc/${pid}/mountinfo`, "utf8").match(/ gpuslice /g).length;
        const first = await start();
        const alone = mountsOf(first);
        const second = await start();
        expect([mountsOf(first), mountsOf(second)]).toEqual([alone, alone]);
        const user = (await cluster().must("id -un")).trim();
        expect(await cluster().slices()).toMatchObject([{ user }, { user }]);
        await Promise.all([first.end(), second.end()]);
      });

      test("a job on two nodes has a budget on each", async () => {
        const script = `srun bash -c '${LOOK} "alloc 15g" "sleep 500"'`;
        const id = await cluster().submit("-N2 --gres=shard:2", script);
        const { state, output } = await cluster().outcome(id);
        expect([state, totalsIn(output)]).toEqual(["COMPLETED", [QUARTER, QUARTER]]);
        await expectNothingLeft(cluster().host);
      });

      test("each part of a heterogeneous job has its own", async () => {
        const [first, second] = cluster().nodes;
        const parts = `-w ${first} --gres=shard:2 : -w ${second} --gres=shard:3`;
        const id = await cluster().submit(parts, `${LOOK}; srun --het-group=1 ${LOOK}`);
        const output = await until("both", () => {
          const totals = totalsIn(cluster().output(id));
          return totals.length === 2 && totals;
        });
        expect(output).toEqual([QUARTER, shardBytes(3)]);
      });

      test("each task of an array has its own limit", async () => {
        const options = `--array=1-3 -w ${cluster().nodes[0]} --gres=shard:2`;
        const id = await cluster().submit(options, `${LOOK} 'alloc 15g' 'sleep 600000'`);
        const names = [1, 2, 3].map((task) => `${id}_${task}`);
        const held = await until("all three to hold 15 GiB", async () => {
          const slices = await cluster().slices();
          return slices.filter(({ gpus }) => gpus[0].usedBytes > 15 * GiB).length === 3 && slices;
        });
        expect(held.map(({ name }) => name).sort()).toEqual(names);
        for (const name of names) expect(totalsIn(cluster().output(name))).toEqual([QUARTER]);
      });

      test("a job that edits its environment changes nothing", async () => {
        const forged = "SLURM_SHARDS_ON_NODE=8 GPUSLICE_MEMORY=70g LD_PRELOAD= LD_LIBRARY_PATH=/";
        const script = [
          `env ${forged} ${LOOK}`,
          `env -i CUDA_VISIBLE_DEVICES=${cluster().host.gpu(0).uuid} /usr/bin/${LOOK}`,
          `env ${forged} srun ${LOOK}`,
          `srun --export=NONE /usr/bin/${LOOK}`,
          `SLURM_GPUSLICE_MEMORY=70g srun ${LOOK} || echo refused`,
        ];
        const options = `-w ${cluster().nodes[0]} --gres=shard:2 -J 'GRES=shard:8(IDX:0)'`;
        const { output } = await cluster().outcome(
          await cluster().submit(options, script.join("\n")),
        );
        expect(totalsIn(output)).toEqual(Array(4).fill(QUARTER));
        expect(output).toMatch(/--gpu-memory asks for 70 GiB.*refused/s);
      });
    });

    describe("steps", () => {
      test("share the job's budget, which a smaller first step does not set", async () => {
        const id = await cluster().allocate(`-n4 -w ${cluster().nodes[0]} --gres=shard:4`);
        const step = (gres) => cluster().client(`--jobid=${id} -n1 --overlap --gres=${gres}`);
        const first = await step("shard:1");
        expect((await first.must("context", "alloc 30g", "meminfo")).total).toBe(shardBytes(4));
        for (const gres of ["shard:3", "none"]) {
          const other = await step(gres);
          expect((await other.must("context", "meminfo")).total).toBe(shardBytes(4));
          expect((await other.ask("alloc 30g")).status).toBe(OUT_OF_MEMORY);
          await other.end();
        }
        const last = await step("shard:1");
        await first.end();
        await last.must("context", "alloc 30g");
        expect(await cluster().slices()).toHaveLength(1);
        await last.end();
        await expectNothingLeft(cluster().host);
      });

      test("so do the tasks of one step", async () => {
        const task = "gpu-client context 'alloc 12g' 'sleep 600000' || touch refused";
        await cluster().submit("-N1 -n2 --gres=shard:2", `srun sh -c "${task}"`);
        await until("one to be refused", async () => !(await cluster().run("rm refused")).code);
        const [{ gpus }] = await cluster().slices();
        expect(gpus[0].refusals).toBe(1);
        expect(gpus[0].usedBytes).toBeGreaterThan(12 * GiB);
      });
    });

    describe("options", () => {
      test("lower the slice, for all the steps on all the nodes", async () => {
        const options = "-N2 --gres=shard:2 --gpu-memory=4g --gpu-compute=10 --export=NONE";
        const script = `/usr/bin/${LOOK}; srun /usr/bin/${LOOK} 'sleep 600000'`;
        const id = await cluster().submit(options, script);
        await until("three answers", () => totalsIn(cluster().output(id)).length === 3);
        expect(totalsIn(cluster().output(id))).toEqual(Array(3).fill(4 * GiB));
        const caps = (await cluster().slices()).map(({ gpus }) => gpus[0].computePercent);
        expect(caps).toEqual([10, 10]);
      });

      test("lower the job's priority, also on a whole GPU", async () => {
        const id = await cluster().submit(
          "--gres=gpu:1 --gpu-priority=Low",
          `/usr/bin/${LOOK} 'sleep 600000'`,
        );
        await until("an answer", () => totalsIn(cluster().output(id)).length === 1);
        expect(await cluster().slices()).toMatchObject([
          { priority: "low", prioritySource: "--gpu-priority" },
        ]);
      });

      test.each(["srun --gres=shard:2", "srun --gres=gpu:1", "salloc --gres=shard:2"])(
        "work with %s",
        async (start) => {
          const step = start.startsWith("salloc") ? "srun" : "";
          const output = await cluster().must(`${start} --gpu-memory=4g ${step} ${LOOK}`);
          expect(totalsIn(output)).toEqual([4 * GiB]);
        },
      );

      test.each([
        ["sbatch --gres=shard:2 --gpu-memory=4096 --wrap", /--gpu-memory="4096" has no unit/],
        ["srun --gres=shard:2 --gpu-memory=30g", /30 GiB, and 2 of the GPU's 8 shards come to/],
        ["srun --gres=shard:2 --gpu-compute=30", /30%, and 2 of .* come to 25%/],
        ["srun --gres=shard:2 --gpu-priority=1", /--gpu-priority="1" is a number/],
        ["srun --gres=shard:2 --gpu-priority=high", /can only lower the job's priority of normal/],
        ["salloc --gres=shard:2 srun --gpu-memory=1g", /one GPU budget for all its steps/],
      ])("%s is refused in words", async (start, words) => {
        const { code, stdout, stderr } = await cluster().run(`${start} hostname`);
        expect(stderr).toMatch(words);
        expect([code === 0, stdout]).toEqual([false, ""]);
      });
    });

    describe("a job's end", () => {
      test("has a line on peak use if memory was refused, once", async () => {
        const id = await cluster().submit("--gres=shard:2", `srun ${OVERREACH}; echo done`);
        const { output } = await cluster().outcome(id);
        expect(output).toMatch(PEAK_LINE);
        expect(output).toMatch(/^[^]*\ndone\ngpuslice: [^\n]*\n$/);
        expect(output.match(/gpuslice:/g)).toHaveLength(1);
        expect((await cluster().run(`srun --gres=shard:2 ${OVERREACH}`)).stderr).toMatch(
          /^gpuslice: job \d+ peaked at 10\.5 GiB/m,
        );
      });

      test("says so if a program went to another job's GPU", async () => {
        const stray = `env CUDA_VISIBLE_DEVICES=${cluster().host.gpu(2).uuid} ${LOOK}`;
        const result = await cluster().run(`srun -w ${cluster().nodes[0]} --gres=shard:2 ${stray}`);
        expect(totalsIn(result.stdout)).toEqual([]);
        expect(result.stderr).toMatch(/^gpuslice: .*a GPU that is not part of the slice/m);
      });

      test("has no line of ours otherwise", async () => {
        const result = await cluster().run(`srun --gres=shard:2 ${LOOK}`);
        expect(result).toMatchObject({ code: 0, stderr: "" });
      });

      test.each([
        ["CANCELLED", (id) => ["scancel", id]],
        ["TIMEOUT", (id) => ["scontrol", "update", `JobId=${id}`, "EndTime=now+1"]],
      ])("releases the slice when %s", async (ending, command) => {
        const script = `${OVERREACH}; srun ${LOOK} 'alloc 1g' 'sleep 600000'`;
        const id = await cluster().submit("--time=10 --gres=shard:2", script);
        await until("the step", () => totalsIn(cluster().output(id)).length > 0);
        await cluster().host.must(command(id));
        const { state, output } = await cluster().outcome(id);
        expect(state).toBe(ending);
        expect(output).toMatch(/^gpuslice: job \d+ peaked at/m);
        await expectNothingLeft(cluster().host);
      });
    });

    describe("other jobs", () => {
      test("with a whole GPU make it unavailable before they allocate, and reserve nothing", async () => {
        const { host, nodes } = cluster();
        const gpus = async () => JSON.parse(await host.must([GPUSLICE, "gpus", "--json"]));
        const available = async () => (await gpus()).map((gpu) => gpu.availableBytes);
        const whole = H100.usableBytes;
        const client = await cluster().client(`-w ${nodes[0]} --gres=gpu:1`);
        expect(await available()).toEqual([0, whole, whole, whole]);
        expect((await gpus())[0]).toMatchObject({ freeBytes: whole, sliceCount: 0 });
        const picked = await host.must([GPUSLICE, "gpus", "--pick", "--memory", "1g"]);
        expect(picked).toBe(`${host.gpu(1).uuid}\n`);
        await client.end();
        await until("the GPU to be available", async () => (await available())[0] === whole);
      });

      test.each(["--gres=gpu:1", ""])(
        "are untouched, even with the executable gone (%s)",
        async (gres) => {
          hideExecutable(cluster().host);
          const look = `${LOOK}; readlink /proc/self/ns/mnt; env`;
          const { stdout, stderr } = await cluster().run(`srun ${gres} sh -c '${look}'`);
          expect([totalsIn(stdout), stderr]).toEqual([[H100.usableBytes], ""]);
          expect(stdout).toContain(await cluster().must("readlink /proc/self/ns/mnt"));
          expect(stdout).not.toMatch(/_MOUNT=|GPUSLICE/);
        },
      );
    });

    describe("a refusal fails the job and drains no node", () => {
      const refused = async () => {
        const id = await cluster().submit(
          `-w ${cluster().nodes[0]} --gres=shard:2`,
          "echo started",
        );
        const { state, output } = await cluster().outcome(id);
        expect(state).toBe("FAILED");
        expect(output).not.toContain("started");
        return output;
      };

      test("when something outside Slurm holds the memory", async () => {
        const { host } = cluster();
        const outsider = ["run", "--name", "outsider", "--gpus", "0", "--memory", "70g", "--"];
        const holder = await host.client({}, [GPUSLICE, ...outsider]);
        expect(await refused()).toMatch(/^gpuslice: cannot reserve .*outsider holds 70 GiB/);
        await holder.end();
      });

      test("when the settings are broken", async () => {
        cluster().configure({ slurm: { compute: "hard" } });
        expect(await refused()).toMatch(/^gpuslice: .*slurm\.compute/);
      });

      test("when the executable is gone", async () => {
        hideExecutable(cluster().host);
        expect(await refused()).toMatch(/^gpuslice: .* cannot be run/);
      });
    });
  });
}
