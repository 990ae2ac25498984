import * as fs from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { bind, describeWith, H100, makeBundle, OUT_OF_MEMORY, until } from "../support/index.js";
import { cached, Cluster, needs, RELEASES, shardBytes, totalsIn } from "./cluster.js";

const QUARTER = shardBytes(2);
const LOOK = "gpu-client context meminfo";
const RUNC = "runc --rootless=true --root=/run/user/1000";
const NAME = "%n.%u.%j.%s.%t";
const OCI_CONF = [
  `RunTimeQuery="${RUNC} state ${NAME}"`,
  `RunTimeKill="${RUNC} kill ${NAME} KILL"`,
  `RunTimeDelete="${RUNC} delete --force ${NAME}"`,
  `RunTimeRun="${RUNC} run ${NAME} -b %b"`,
  "",
].join("\n");

/** A fake of pyxis, which enters its container in this callback. */
const MOVER = `
#define _GNU_SOURCE
#include <sched.h>
#include <slurm/spank.h>
#include <sys/mount.h>
SPANK_PLUGIN(mover, 1)
int slurm_spank_task_init(spank_t spank, int count, char **words) {
  return unshare(CLONE_NEWUSER | CLONE_NEWNS) || mount("etc", "/etc", "tmpfs", 0, 0);
}`;

/** A user's own bundle, as `runc spec --rootless` would make it. */
async function userBundle({ host }: Cluster, edit?: (rootfs: string) => void) {
  const bundle = makeBundle(host, {
    hooks: false,
    env: { CUDA_VISIBLE_DEVICES: host.gpu(0).uuid }, // Slurm 22.05 does not pass its own in
    edit(spec, rootfs) {
      const mapping = [{ containerID: 0, hostID: 1000, size: 1 }];
      const namespaces = [...spec.linux.namespaces, { type: "user" }];
      Object.assign(spec, { linux: { namespaces, uidMappings: mapping, gidMappings: mapping } });
      spec.mounts.push(...host.gpus.map(({ minor }) => bind(`/dev/nvidia${minor}`)));
      edit?.(rootfs);
    },
  });
  await host.must(["chown", "-hR", "1000:1000", bundle.dir]);
  return bundle;
}

for (const { suite, release } of RELEASES) {
  describeWith(needs(suite, "apptainer"), `containers under Slurm ${release}`, () => {
    const cluster = Cluster.forSuite(suite, { files: { "oci.conf": OCI_CONF } });

    describe("--container", () => {
      let container: string;
      beforeAll(async () => {
        container = `-w ${cluster().nodes[0]} --container=${(await userBundle(cluster())).dir}`;
      });

      test("shares the job's budget", async () => {
        const id = await cluster().allocate(`-w ${cluster().nodes[0]} -n2 --gres=shard:2`);
        const outside = await cluster().client(`--jobid=${id} -n1 --overlap`);
        await outside.must("context", "alloc 12g");
        const inside = await cluster().client(`--jobid=${id} -n1 --overlap ${container}`);
        expect(inside.pid).toBe(1);
        expect(await cluster().host.must(["find", "/run/gpuslice", "!", "-gid", "0"])).toBe("");
        expect((await inside.must("context", "meminfo")).total).toBe(QUARTER);
        expect((await inside.ask("alloc 12g")).status).toBe(OUT_OF_MEMORY);
        await outside.end();
        await inside.must("alloc 12g");
        await inside.end();
      });

      test("limits a batch script", async () => {
        const id = await cluster().submit(`--gres=shard:2 ${container}`, LOOK, "/bin/sh");
        expect(totalsIn((await cluster().outcome(id)).output)).toEqual([QUARTER]);
      });

      test("leaves a whole-GPU job alone, in the same bundle", async () => {
        const result = await cluster().run(`srun --gres=gpu:1 ${container} ${LOOK}`);
        expect([totalsIn(result.stdout), result.stderr]).toEqual([[H100.usableBytes], ""]);
      });

      test("keeps the image's preloads, takes none of the host's, and leaves no bundle", async () => {
        const { host, nodes } = cluster();
        const { dir } = await userBundle(cluster(), (rootfs) => {
          fs.writeFileSync(join(rootfs, "etc/ld.so.preload"), "libm.so.6\n");
        });
        host.write("/etc/ld.so.preload", "libresolv.so.2\n");
        onTestFinished(() => fs.rmSync(host.path("/etc/ld.so.preload")));
        const look = "env LD_TRACE_LOADED_OBJECTS=1 gpu-client";
        const start = `srun -w ${nodes[0]} --gres=shard:2 --container=${dir}`;
        const { stdout, stderr } = await cluster().run(`${start} ${look}`);
        expect(stdout).toMatch(/libm\.so.*libgpuslice\.so/s);
        expect(stdout + stderr).not.toContain("libresolv");
        const spool = host.path(`/run/spool-${nodes[0]}`);
        await until("the bundle to go", () => !fs.readdirSync(spool).join().includes("oci-"));
      });

      test("refuses an image that cannot load the limiter", async () => {
        const { dir } = await userBundle(cluster(), (rootfs) => {
          fs.rmSync(join(rootfs, process.arch === "x64" ? "lib64" : "usr/lib"), {
            recursive: true,
          });
        });
        const result = await cluster().run(`srun --gres=shard:2 --container=${dir} echo started`);
        expect(result.stderr).toContain("gpuslice: the image has no dynamic loader");
        expect(result.stdout).toBe("");
      });

      test("is refused if oci.conf was replaced after install", async () => {
        const path = cluster().host.path("/etc/slurm/oci.conf");
        const installed = fs.readFileSync(path);
        onTestFinished(() => fs.writeFileSync(path, installed));
        fs.writeFileSync(path, OCI_CONF);
        const result = await cluster().run(`srun --gres=shard:2 ${container} echo started`);
        expect(result.stderr).toMatch(/oci.conf starts containers without the job's GPU limit/);
        expect(result.stdout).toBe("");
      });
    });

    describe("Apptainer", () => {
      let image: string;
      const apptainer = (flags = "") =>
        "/usr/local/apptainer/bin/apptainer exec " +
        `--env CUDA_VISIBLE_DEVICES=${cluster().host.gpu(0).uuid} ${flags} ${image}`;
      beforeAll(async () => {
        const { host } = cluster();
        await host.must([
          "mount",
          "--mkdir",
          "--bind",
          cached("apptainer"),
          "/usr/local/apptainer",
        ]);
        image = (await userBundle(cluster())).rootfs;
      });

      test.each(["", "--cleanenv", "--containall --nv"])("is limited (%s)", async (flags) => {
        const options = `-w ${cluster().nodes[0]} --gres=shard:2`;
        const script = `export APPTAINER_BIND=/var/tmp; ${apptainer(flags)} ${LOOK} 'alloc 30g'`;
        const { output } = await cluster().outcome(await cluster().submit(options, script));
        expect(totalsIn(output), output).toEqual([QUARTER]);
        expect(output).toContain("1 allocation of 30 GiB was refused");
      });

      test.each(["APPTAINER_MOUNT", "SINGULARITY_MOUNT"])(
        "as the task, keeps its %s",
        async (name) => {
          const own = `${name}=type=bind,src=/etc/slurm,dst=/mnt`;
          const start = `${own} srun -w ${cluster().nodes[0]} --gres=shard:2`;
          const output = await cluster().must(`${start} ${apptainer()} sh -c 'ls /mnt; ${LOOK}'`);
          expect(output).toContain("slurm.conf");
          expect(totalsIn(output)).toEqual([QUARTER]);
        },
      );

      test("is untouched in a whole-GPU job that a sliced job submitted", async () => {
        const submit = `sbatch --parsable --gres=gpu:1 --wrap "${apptainer()} ${LOOK}"`;
        const id = (await cluster().must(`srun --gres=shard:2 ${submit}`)).trim();
        expect(totalsIn((await cluster().outcome(id)).output)).toEqual([H100.usableBytes]);
      });
    });

    test("a task that another plugin moves out of the slice says so", async () => {
      const { host } = cluster();
      const listing = "/etc/slurm/plugstack.conf.d/mover.conf";
      await host.must(["cc", "-shared", "-fPIC", "-xc", "-", "-o", "/usr/lib/mover.so"], {
        input: MOVER,
      });
      host.write(listing, "required /usr/lib/mover.so\n");
      onTestFinished(() => fs.rmSync(host.path(listing)));
      const { stderr } = await cluster().run("srun --gres=shard:2 true");
      expect(stderr).toMatch(/^gpuslice: .* GPU limit is not enforced/);
    });
  });
}
