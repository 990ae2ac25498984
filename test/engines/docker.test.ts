import * as fs from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { describeWith, GPUSLICE, H100, suiteHost, testHost, until } from "../support/index.js";
import {
  checkEngine,
  expectLimited,
  expectNothingLeft,
  refusal,
  SLICE,
  started,
} from "./checks.js";
import { CLI, DAEMON_JSON, Docker, dockerNeeds } from "./docker.js";
import { clientIn, CONTROL_FILES, deviceOf, type Engine, IMAGE, PREFIX } from "./engine.js";

function installedDocker(options = {}) {
  const host = suiteHost();
  let docker;
  beforeAll(async () => {
    docker = await Docker.start(host(), options);
    await docker.install();
  });
  return (): Docker => docker;
}

function compose(docker: Docker): Engine {
  const { host } = docker;
  const cli = (name) => [...CLI, "compose", "-p", name, "-f", join(host.dir, `${name}.yaml`)];
  return {
    host,
    start(name, { request = {}, gpu = true }) {
      const app = {
        image: IMAGE,
        network_mode: "none",
        annotations: Object.entries(request).map(([key, value]) => `gpuslice.${key}=${value}`),
        devices: gpu ? [deviceOf(host)] : [],
        volumes: gpu ? CONTROL_FILES.map((file) => `${file}:${file}`) : [],
      };
      fs.writeFileSync(join(host.dir, `${name}.yaml`), JSON.stringify({ services: { app } }));
      return host.run([...cli(name), "up", "--detach"]);
    },
    exec: (name) => [...cli(name), "exec", "--no-TTY", "app"],
    restart: (name) => host.must([...cli(name), "restart"]),
    remove: (name) => host.run([...cli(name), "down"]),
  };
}

describeWith(dockerNeeds(), "Docker 26", () => {
  const docker = installedDocker();
  checkEngine(() => docker().engine());
  describe("Compose", () => checkEngine(() => compose(docker())));

  test("an image committed from a slice runs clean without gpuslice", async () => {
    const name = await started(docker().engine());
    await docker().must("commit", name, "committed");
    const plain = docker().engine({ flags: ["--runtime=runc"], image: "committed" });
    const client = await clientIn(plain, await started(plain, {}));
    expect((await client.must("context", "nvml-memory")).total).toBe(H100.totalBytes);
    expect((await client.end()).stderr).toBe("");

    const again = docker().engine({ image: "committed" });
    await expectLimited(again, await started(again));
  });

  test("a read-only container of another user is limited", async () => {
    const engine = docker().engine({ flags: ["--read-only", "--user=1000", "--cap-drop=ALL"] });
    await expectLimited(engine, await started(engine));
  });

  test("installing a new version disturbs no running container", async () => {
    const engine = docker().engine();
    const name = await started(engine);
    const client = await clientIn(engine, name);
    await client.must("context");

    // Bytes after its end change nothing about a program but its identity.
    const next = join(engine.host.dir, "gpuslice-next");
    fs.copyFileSync(GPUSLICE, next);
    fs.appendFileSync(next, "next");
    fs.appendFileSync(engine.host.path(`${PREFIX}/docker/gpuslice-runtime`), "previous");
    const said = await engine.host.must([next, "install", "docker"]);
    expect(said).toBe(`Wrote ${PREFIX}/gpuslice\nWrote ${PREFIX}/docker/gpuslice-runtime\n`);

    await client.must("alloc 1g");
    await client.end();
    await expectLimited(engine, name);
    await engine.remove(name);
    await expectNothingLeft(engine.host);
  });

  test("the host's default slice reaches a GPU container that asks for none", async () => {
    const engine = docker().engine();
    engine.host.write("/etc/gpuslice/config.json", '{"default": {"memory": "2g"}}');
    try {
      await expectLimited(engine, await started(engine, {}));
    } finally {
      fs.rmSync(engine.host.path("/etc/gpuslice/config.json"));
    }
  });
});

// crun is tried here, since Debian 12's refuses the version of the OCI spec that Docker 26 writes.
describeWith(dockerNeeds("docker-20"), "Docker 20.10, by the environment", () => {
  const ask = ({ request = {} }) =>
    Object.entries(request).map(([key, value]) => `--env=GPUSLICE_${key.toUpperCase()}=${value}`);
  describe.each([
    ["runc", {}],
    ["crun", { "default-runtime": "crun", runtimes: { crun: { path: "crun" } } }],
  ])("around %s", (_, settings) => {
    const docker = installedDocker({ release: "docker-20", settings });
    checkEngine(() => docker().engine({ ask }));
  });
});

describeWith(dockerNeeds(), "Docker's restarts and settings", () => {
  async function restartingSlice(settings = {}) {
    const docker = await Docker.start(await testHost(), { settings });
    await docker.install();
    const engine = docker.engine({ flags: ["--restart=always"] });
    const name = await started(engine);
    const resume = async () => {
      await docker.startDaemon();
      await until("the container to run", () =>
        docker.must("ps", "--quiet", "-f", "status=running"),
      );
      await expectLimited(engine, name);
    };
    return { docker, host: docker.host, resume };
  }

  test.each([false, true])("a slice outlasts the daemon (live-restore %s)", async (live) => {
    const { docker, resume } = await restartingSlice({ "live-restore": live });
    await docker.stop();
    await resume();
  });

  test("after a reboot into a new driver, it is limited again and no stale record counts", async () => {
    const { docker, host, resume } = await restartingSlice();
    // As if the power had failed, with the state directory on a disk.
    await host.must(["cp", "-r", "/run/gpuslice/slices", "/run/stale"]);
    await docker.stop();
    await host.must(["cp", "-rT", "/run/stale", "/run/gpuslice/slices"]);
    await host.driver.set({ version: "595.45.04" });
    await resume();
    expect(fs.readdirSync(host.path("/run/gpuslice/slices"))).toHaveLength(1);
  });

  test("with user namespaces on, a container is limited", async () => {
    const host = await testHost();
    for (const file of ["subuid", "subgid"]) host.write(`/etc/${file}`, "daemon:200000:65536\n");
    const docker = await Docker.start(host, { settings: { "userns-remap": "daemon" } });
    await docker.install();
    await expectLimited(docker.engine(), await started(docker.engine()));
  });

  test("--no-default limits only containers that name the runtime", async () => {
    const docker = await Docker.start(await testHost());
    await docker.install(GPUSLICE, "--no-default");
    expect(await docker.must("info", "--format={{.DefaultRuntime}}")).toBe("runc\n");
    const engine = docker.engine({ flags: ["--runtime=gpuslice"] });
    await expectLimited(engine, await started(engine));
  });

  test("uninstalling strands no container, and ends with the config as it was", async () => {
    const docker = await Docker.start(await testHost(), { settings: { debug: false } });
    await docker.install();
    const { host } = docker;
    const engine = docker.engine();
    const [sliced, plain] = [await started(engine), await started(engine, {})];

    expect((await host.gpuslice("uninstall", "docker")).stdout).toContain("stays registered");
    await expectLimited(engine, sliced);
    expect(await refusal(engine, SLICE)).toContain("gpuslice was uninstalled");
    await engine.remove(sliced);
    await expectNothingLeft(host);

    await docker.stop();
    await docker.startDaemon();
    expect(await docker.must("info", "--format={{.DefaultRuntime}}")).toBe("runc\n");
    await docker.must("start", plain);
    await engine.remove(plain);
    await host.gpuslice("uninstall", "docker");
    expect(JSON.parse(fs.readFileSync(host.path(DAEMON_JSON), "utf8"))).toEqual({ debug: false });
  });
});
