import { existsSync, readdirSync } from "node:fs";
import { expect, test } from "vitest";
import { describeWith, GiB, HOST, type Host, testHost, until } from "../support/index.js";
import { gpusliceAsUser } from "../support/slice-checks.js";

const RUN = ["run", "--quiet", "--memory=2g", "--"];
const MEMINFO = "gpu-client context meminfo";
/** The first process holds 768 MiB while the second asks for as much. */
const TWO_PROCESSES = `cd /var/tmp; touch first; gpu-client context 'alloc 768m' hold >first &
  until [ $(wc -l <first) -ge 2 ]; do sleep 0.02; done
  sed -n 2p first; gpu-client context 'alloc 768m' | tail -n 1; kill $!`;

/** The start of a command line that sees the directories of a Docker container. */
function likeDocker(shm = "mount -o remount,bind,noexec /dev/shm") {
  const script = `mount --bind /var/tmp /tmp && ${shm} && exec "$@"`;
  return ["unshare", "--mount", "env", "HOME=/var/tmp", "sh", "-c", script, "-"];
}

const CALLERS = {
  "a user": gpusliceAsUser,
  "a root that may not mount": async (host: Host) => {
    await gpusliceAsUser(host);
    return ["setpriv", "--bounding-set=-sys_admin", "gpuslice"];
  },
};

const leftIn = (host: Host, place: string) =>
  readdirSync(host.path(place)).filter((name) => name.startsWith("gpuslice-run-"));

for (const [name, gpusliceAs] of Object.entries(CALLERS)) {
  describeWith(HOST, `with /tmp on overlayfs, as ${name}`, () => {
    test("the processes of a run share one limit", async () => {
      const host = await testHost({ gpus: 1 });
      const run = [...likeDocker(), ...(await gpusliceAs(host)), ...RUN];
      const { stdout } = await host.run([...run, "sh", "-c", TWO_PROCESSES]);
      const answers = stdout.trim().split("\n");
      expect(answers.map((line) => JSON.parse(line).status)).toEqual([0, 2]);
    });

    test("a later run removes the files of one that has ended, and of no other", async () => {
      const host = await testHost({ gpus: 1 });
      const run = [...likeDocker(), ...(await gpusliceAs(host)), ...RUN];
      // Its command ends at once, and leaves a child that has not used the GPU yet.
      const child = `until [ -e /var/tmp/go ]; do sleep 0.05; done; ${MEMINFO} >/var/tmp/out`;
      await host.must([...run, "sh", "-c", `(${child}; touch /var/tmp/done) >/dev/null 2>&1 &`]);
      await host.must([...run, "true"]);
      await host.must([...run, "true"]);
      expect(leftIn(host, "/var/tmp")).toHaveLength(2);
      expect(leftIn(host, "/dev/shm")).toHaveLength(2);
      host.write("/var/tmp/go", "");
      await until("the child", () => existsSync(host.path("/var/tmp/done")));
      expect(host.read("/var/tmp/out")).toContain(`"total":${2 * GiB}`);
    });

    test("the doctor proves the limits and swap", async () => {
      const host = await testHost({ gpus: 1 });
      const doctor = [...likeDocker(), ...(await gpusliceAs(host)), "doctor", "--json", "--swap"];
      const swapOnly = await host.run([...doctor, "--no-proof"]);
      expect([...leftIn(host, "/var/tmp"), ...leftIn(host, "/dev/shm")]).toEqual([]);
      expect(JSON.parse(swapOnly.stdout)).toContainEqual(
        expect.objectContaining({ check: "swap", status: "ok" }),
      );
      expect(JSON.parse((await host.run(doctor)).stdout)).toContainEqual(
        expect.objectContaining({ check: "memory limit", status: "ok" }),
      );
    });

    test("a run is refused if every other place is on overlayfs too", async () => {
      const host = await testHost({ gpus: 1 });
      const noShm = likeDocker("mount --bind /var/tmp /dev/shm");
      expect(await host.run([...noShm, ...(await gpusliceAs(host)), ...RUN, "echo"])).toMatchObject(
        {
          code: 1,
          stdout: "",
          stderr: expect.stringMatching(
            /no place for the slice's usage file.*overlayfs.*set TMPDIR/,
          ),
        },
      );
      expect(leftIn(host, "/var/tmp")).toEqual([]);
    });
  });
}
