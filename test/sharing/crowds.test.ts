// Many containers that start at the same moment, under real Docker and Podman.
import { expect, test } from "vitest";
import { logOf, startAgentAsUnit } from "../agent/agent.js";
import { CLI, Docker, dockerNeeds, gpuFlags } from "../engines/docker.js";
import { annotationFlags, IMAGE, makeImage } from "../engines/engine.js";
import { podmanNeeds, setUpPodman } from "../engines/podman.js";
import { describeWith, GiB, type Host, program, testHost, until } from "../support/index.js";
import { configure, ps, traces } from "../support/slice-checks.js";
import { addUsers, rootlessPodman } from "../users/users.js";

const LONG = { timeout: 900_000 };
const AUTO = { gpus: "auto", memory: "20g" };
const WORK = ["gpu-client", "context", "alloc 19g", "hold"];

const USERS = ["ann", "ben", "cy"] as const;

/**
 * Eight GPUs, three users and the agent. `start` gives a container all the GPUs, under "docker", root's
 * "podman", or the rootless Podman of the user with that name.
 */
async function server(settings: object) {
  const host = await testHost({ gpus: 8 });
  configure(host, { userSlices: true, ...settings });
  const image = makeImage(host);
  await addUsers(host);
  await host.must(["install", "-m", "644", image, "/run/image.tar"]);
  const commands = {
    docker: [...CLI, "run"],
    podman: ["podman", "run", ...(await setUpPodman(host, image, "/usr/bin/gpuslice"))],
  };
  for (const user of USERS) commands[user] = [...(await rootlessPodman(host, user)), "run"];
  const docker = await Docker.start(host);
  await docker.install();
  host.defer(() => host.run(["podman", "rm", "--force", "--all"]));
  await startAgentAsUnit(host);

  const devices = gpuFlags(host, host.gpus);
  const start = (request, engine = "docker", flags: string[] = []) => {
    const options = ["--detach", "--network=none", ...devices, ...annotationFlags({ request })];
    return host.run([...commands[engine], ...options, ...flags, IMAGE, ...WORK]);
  };
  return { host, docker, start };
}

/** Mostly Docker, since Podman takes several times as long. */
const engineOf = (index: number) => ["podman", "podman", ...USERS][index % 20] ?? "docker";

const times = <T>(count: number, make: (index: number) => T) =>
  Array.from({ length: count }, (_, index) => make(index));

async function workersOnEachGpu(host: Host) {
  const truths = await Promise.all(host.gpus.map(({ index }) => host.driver.truth(index)));
  return truths.map(({ usedBytes }) => Math.floor(usedBytes / (19 * GiB)));
}

describeWith(
  [...dockerNeeds(), ...podmanNeeds, program("newuidmap")],
  "a crowd of containers",
  () => {
    test.each(["pack", "spread"])(
      "of 100 that want 20 GiB, three get onto each GPU with %s",
      LONG,
      async (placement) => {
        const { host, start } = await server({ placement });
        const results = await Promise.all(times(100, (index) => start(AUTO, engineOf(index))));
        const refusals = results.filter(({ code }) => code !== 0).map(({ stderr }) => stderr);
        expect(refusals).toEqual(Array(76).fill(expect.stringContaining("no GPU has room")));
        const reserved = (await ps(host)).flatMap(({ gpus }) => gpus.map(({ index }) => index));
        expect(reserved.toSorted()).toEqual(times(24, (index) => Math.floor(index / 3)));
        await until("each to work on its own GPU", async () =>
          (await workersOnEachGpu(host)).every((count) => count === 3),
        );
      },
    );

    test(
      "that wait all run in the end, in order of arrival, and overbook no GPU",
      LONG,
      async () => {
        const { host, start } = await server({});
        const results = await Promise.all(
          times(100, (index) => start({ ...AUTO, wait: "true" }, engineOf(index))),
        );
        expect(results.filter(({ code }) => code !== 0)).toEqual([]);
        const arrived = (await ps(host)).map(({ key }) => key);
        expect(arrived).toHaveLength(100);

        for (let left = 100; left > 0; left -= 24) {
          const running = await until(
            "the next ones to work",
            async () => {
              const working = (await ps(host)).filter(({ gpus }) => gpus[0]?.usedBytes > 19 * GiB);
              return working.length === Math.min(24, left) && working;
            },
            180_000,
          );
          const inDocker = running.find(({ engine }) => engine === "docker");
          if (left === 28) {
            const { stderr } = await host.run([...CLI, "logs", inDocker.id]);
            expect(stderr).toMatch(/^gpuslice: waiting for room/);
          }
          for (const { hostPid } of running) process.kill(hostPid, "SIGKILL");
          const ended = running.map(({ key }) => key);
          await until(
            "them to end",
            async () => !(await ps(host)).some(({ key }) => ended.includes(key)),
          );
        }
        await until("every slice's files to go", async () => (await traces(host)).length === 0);

        const log = logOf(host);
        expect(
          log
            .filter(({ msg }) => msg === "admitted")
            .map(({ key }) => key)
            .toSorted(),
        ).toEqual(arrived.toSorted());
        const admissions = log
          .filter(({ msg }) => msg === "admitted")
          .map(({ key, admittedAt, createdAt }) => [key, admittedAt ?? createdAt]);
        const inOrderOfArrival = arrived.map((key) => admissions.find(([each]) => each === key)[1]);
        expect(inOrderOfArrival).toEqual(inOrderOfArrival.toSorted());
        for (const { index } of host.gpus)
          expect((await host.driver.truth(index)).peakBytes).toBeLessThanOrEqual(60 * GiB);
      },
    );

    test("of several users never passes a quota", LONG, async () => {
      const quotas = { "*": { memory: "60g" }, cy: { slices: 2 }, "@lab": { memory: "100g" } };
      const { host, start } = await server({ quotas });
      await host.must([
        "sh",
        "-ec",
        "groupadd lab; usermod -aG lab ann; usermod -aG lab ben; useradd di",
      ]);
      const users = ["ann", "ben", "cy", "di"];
      const engineFor = (index: number) =>
        ["podman", users[index % 4], "docker"][index % 4 === 3 ? 2 : index % 3];
      const results = await Promise.all(
        times(32, (index) => start({ ...AUTO, user: users[index % 4] }, engineFor(index))),
      );
      expect(results.filter(({ code }) => code !== 0).map(({ stderr }) => stderr)).toEqual(
        Array(22).fill(expect.stringContaining("the quota of")),
      );
      const slices = await ps(host);
      const [ann, ben, cy, di] = users.map(
        (name) => slices.filter(({ user }) => user === name).length,
      );
      expect([Math.max(ann, ben), ann + ben, cy, di]).toEqual([3, 5, 2, 3]);
    });

    test(
      "of small ones does not starve a large one, which can be stopped while it waits",
      LONG,
      async () => {
        const { host, docker, start } = await server({});
        const pair = { gpus: "device=0", memory: "35g" };
        const first = [await start(pair), await start(pair)].map(({ stdout }) => stdout.trim());
        const wanting = (memory: string, name: string) =>
          start({ gpus: "device=0", memory, wait: "true" }, "docker", [`--name=${name}`]);
        const states = async () =>
          Object.fromEntries((await ps(host)).map(({ name, state }) => [name, state]));

        await wanting("75g", "stopped");
        await docker.must("stop", "stopped");
        await wanting("75g", "large");
        for (const [round, id] of first.entries()) {
          await wanting("5g", `small-${round}`); // it would fit
          expect(await states()).toMatchObject({ large: "waiting", [`small-${round}`]: "waiting" });
          await docker.must("rm", "--force", id);
        }
        await until("the large one", async () => (await states()).large === "active");
        expect(await states()).toEqual({
          large: "active",
          "small-0": "waiting",
          "small-1": "waiting",
        });
      },
    );
  },
);
