import { rmSync } from "node:fs";
import { beforeAll, expect, test } from "vitest";
import {
  Container,
  CONTAINERS,
  describeWith,
  GiB,
  GPUSLICE,
  suiteHost,
  testHost,
} from "../support/index.js";
import { SLICE, started } from "./checks.js";
import { Docker, dockerLike, dockerNeeds, gpuFlags } from "./docker.js";
import { annotationFlags } from "./engine.js";
import { podmanNeeds, setUpPodman } from "./podman.js";

const gpusOf = async (host, name) =>
  JSON.parse(await host.must([GPUSLICE, "inspect", name, "--json"])).gpus;

function checkKeep(current) {
  test("a kept resize outlasts restarts, until it is forgotten or the container removed", async () => {
    const engine = current();
    const name = await started(engine);
    const update = (...args) => engine.host.must([GPUSLICE, "update", name, ...args]);
    const afterRestart = async () => (await engine.restart(name), gpusOf(engine.host, name));

    await update("--memory", "8g", "--keep");
    expect(await engine.host.must([GPUSLICE, "inspect", name])).toContain(
      "8 GiB (from update --keep)",
    );
    await update("--weight", "50");
    expect(await afterRestart()).toMatchObject([
      { limitBytes: 8 * GiB, memorySource: "update --keep", weight: 100 },
    ]);
    await update("--forget");
    expect(await afterRestart()).toMatchObject([
      { limitBytes: 2 * GiB, memorySource: "gpuslice.memory" },
    ]);

    await update("--memory", "8g", "--keep");
    const find = () =>
      engine.host.must([
        "find",
        "/var/lib",
        "/run",
        engine.host.dir,
        "-maxdepth",
        "7",
        "-name",
        "gpuslice-kept*",
      ]);
    expect(await find()).not.toBe("");
    await engine.remove(name);
    expect(await find()).toBe("");
    await engine.start(name, SLICE);
    expect(await gpusOf(engine.host, name)).toMatchObject([{ limitBytes: 2 * GiB }]);
  });
}

describeWith(dockerNeeds(), "update --keep under Docker", () => {
  const host = suiteHost();
  let docker;
  beforeAll(async () => {
    docker = await Docker.start(host(), {});
    await docker.install();
  });
  checkKeep(() => docker.engine());
});

describeWith(podmanNeeds, "update --keep under Podman", () => {
  const host = suiteHost();
  let common;
  beforeAll(async () => void (common = await setUpPodman(host())));
  checkKeep(() =>
    dockerLike(host(), ["podman", "--runtime=crun"], (job) => [
      ...common,
      ...annotationFlags(job),
      ...gpuFlags(host()),
    ]),
  );
});

describeWith(CONTAINERS, "update --keep", () => {
  /** With the annotation by which nerdctl names its directory for the container. */
  async function underNerdctl(host, request) {
    const id = `keep-${Math.random().toString(16).slice(2)}`;
    const directory = `/var/lib/nerdctl/${id}`;
    host.write(`${directory}/hostname`, "");
    const annotations = { "nerdctl/state-dir": directory };
    const container = await Container.start(host, { id, request, annotations, gpus: [0, 1] });
    const update = (...args) => host.must([GPUSLICE, "update", id, ...args]);
    const afterRestart = async () => (
      await container.remove(),
      await container.start(),
      gpusOf(host, id)
    );
    return { container, update, afterRestart, file: `${directory}/gpuslice-kept.json` };
  }

  test("keeps values for single GPUs, earlier updates, and a lifted limit", async () => {
    const host = await testHost();
    host.write("/etc/gpuslice/config.json", JSON.stringify({ default: { memory: "1g" } }));
    const { update, afterRestart } = await underNerdctl(host, { memory: "0=2g,1=3g" });
    await update("--memory", "1=8g", "--keep");
    await update("--compute", "30");
    await update("--keep");
    expect(await afterRestart()).toMatchObject(
      [2, 8].map((gib) => ({ limitBytes: gib * GiB, computePercent: 30 })),
    );
    await update("--memory", "max", "--compute", "max", "--keep");
    const lifted = { limitBytes: null, computePercent: null, memorySource: "update --keep" };
    expect(await afterRestart()).toMatchObject([lifted, lifted]);
  });

  test("a start that the kept size prevents says how to undo it", async () => {
    const host = await testHost();
    const { container, update, afterRestart, file } = await underNerdctl(host, { memory: "2g" });
    await update("--memory", "70g", "--keep");
    await container.remove();
    await Container.start(host, { request: { memory: "40g" } });
    await expect(container.start()).rejects.toThrow(`removing ${file} undoes them`);
    rmSync(host.path(file));
    expect((await afterRestart())[0].limitBytes).toBe(2 * GiB);
  });

  test("is refused where there is no restart, and then resizes nothing", async () => {
    const host = await testHost();
    const { id } = await Container.start(host, SLICE);
    const client = await host.client({}, [
      GPUSLICE,
      "run",
      "--memory",
      "2g",
      "--name",
      "job",
      "--",
    ]);
    await client.must("pid");
    for (const [name, words] of [
      [id, "no lasting directory"],
      ["job", "a command under `gpuslice run`"],
    ]) {
      const result = await host.gpuslice("update", name, "--memory", "4g", "--keep");
      expect(result).toMatchObject({ code: 2, stderr: expect.stringContaining(words) });
      expect((await gpusOf(host, name))[0].limitBytes).toBe(2 * GiB);
    }
  });
});
