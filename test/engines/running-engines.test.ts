/** `install`, `uninstall` and `doctor`, beside daemons that are not set up in the usual way. */
import * as fs from "node:fs";
import { expect, test } from "vitest";
import { describeWith, GPUSLICE, type Host, testHost, until } from "../support/index.js";
import { containerdNeeds, CTR } from "./containerd.js";
import { DAEMON_JSON, dockerdFlags, dockerNeeds } from "./docker.js";
import { cgroupParent, installRelease, startDaemon, unpacked } from "./engine.js";
import { findingOf } from "../support/slice-checks.js";

const CONFIG_TOML = "/etc/containerd/config.toml";
const exists = (host: Host, path) => fs.existsSync(host.path(path));

async function hostWith(release) {
  const host = await testHost({ gpus: 1 });
  await installRelease(host, release);
  return host;
}

async function startDocker(host: Host, flags: string[] = [], program = "dockerd") {
  const command = [program, ...dockerdFlags(cgroupParent(host)), ...flags];
  const daemon = await startDaemon(host, command, ["docker", "info"]);
  host.defer(daemon.stop);
  return daemon;
}

async function startContainerd(host: Host, ...flags: string[]) {
  const daemon = await startDaemon(host, ["containerd", ...flags], [...CTR, "version"]);
  host.defer(daemon.stop);
  return daemon;
}

describeWith([...dockerNeeds(), ...dockerNeeds("docker-20")], "a running Docker", () => {
  test("has its own config edited, and no other host's", async () => {
    const [host, other] = [await hostWith("docker-26"), await hostWith("docker-26")];
    host.write("/etc/site/docker.json", "{}\n");
    await startDocker(host, ["--config-file", "/etc/site/docker.json"]);
    await host.must([GPUSLICE, "install", "docker"]);
    expect(host.read("/etc/site/docker.json")).toContain('"default-runtime": "gpuslice"');
    expect(exists(host, DAEMON_JSON)).toBe(false);

    await other.must([GPUSLICE, "install", "docker"]);
    expect(exists(other, "/etc/site/docker.json")).toBe(false);
    expect((await findingOf(other, "docker")).detail).toContain("is not running");

    await host.must([GPUSLICE, "uninstall", "docker"]);
    expect(JSON.parse(host.read("/etc/site/docker.json"))).toEqual({});
  });

  test("is warned of until it has reloaded, and so are its other runtimes", async () => {
    const host = await hostWith("docker-26");
    const daemon = await startDocker(host, ["--add-runtime=fast=/usr/bin/crun"]);
    await host.must([GPUSLICE, "install", "docker"]);
    expect(await findingOf(host, "docker")).toMatchObject({
      status: "warn",
      remedy: "run `sudo systemctl reload docker`",
    });
    await daemon.stop();
    await startDocker(host, ["--add-runtime=fast=/usr/bin/crun"]);
    expect((await findingOf(host, "docker")).status).toBe("ok");
    expect((await findingOf(host, "runtimes")).detail).toContain('the runtime "fast"');
  });

  test("is found at an unusual path", async () => {
    const host = await hostWith("docker-26");
    fs.rmSync(host.path("/usr/local/bin/dockerd"));
    await startDocker(host, [], `${unpacked("docker-26")}/usr/sbin/dockerd`);
    expect((await findingOf(host, "docker"))?.detail).toContain("it is not set up");
  });

  test("is not given a default runtime that its command line has too", async () => {
    const host = await hostWith("docker-20");
    await startDocker(host, ["--default-runtime=runc"]);
    const { code, stderr } = await host.gpuslice("install", "docker");
    expect(stderr).toMatch(/dockerd \(PID \d+\) has --default-runtime/);
    expect([code, exists(host, DAEMON_JSON)]).toEqual([2, false]);
    await host.must([GPUSLICE, "install", "docker", "--no-default"]);
    expect((await findingOf(host, "docker")).status).toBe("warn");
  });

  test("may name gpuslice on its command line, and can start after every change", async () => {
    const host = await hostWith("docker-26");
    await host.must([GPUSLICE, "install", "docker", "--no-default"]);
    const daemon = await startDocker(host, ["--default-runtime=gpuslice"]);
    await host.must([GPUSLICE, "install", "docker"]);
    expect((await findingOf(host, "docker")).status).toBe("ok");
    expect(await host.must([GPUSLICE, "uninstall", "docker"])).toContain("stays registered");
    await daemon.stop();
    await startDocker(host, ["--default-runtime=gpuslice"]);
  });

  test("that does not answer is given up on", async () => {
    const host = await hostWith("docker-26");
    await host.must([GPUSLICE, "install", "docker"]);
    await startDocker(host);
    const pid = Number(host.read("/run/docker.pid"));
    process.kill(pid, "SIGSTOP");
    host.defer(() => process.kill(pid, "SIGCONT"));
    expect((await findingOf(host, "docker")).detail).toContain("no answer in 10 s");
  });

  test("checks an edit before it is made", async () => {
    const host = await hostWith("docker-26");
    // A fake dockerd, whose --validate refuses any runtime with a path.
    const text = "{}";
    host.write(DAEMON_JSON, text);
    fs.rmSync(host.path("/usr/local/bin/dockerd"));
    const check = `for word; do file=\${word#--config-file=}; done; ! grep -q '"path"' $file || ! echo no >&2`;
    host.write("/usr/local/bin/dockerd", `#!/bin/sh\n${check}\n`, 0o755);
    const { stderr } = await host.gpuslice("install", "docker");
    expect(stderr).toContain(`dockerd would not start with the change to ${DAEMON_JSON}: no;`);
    expect(host.read(DAEMON_JSON)).toBe(text);
  });

  test("that is stopped has its flags read from its systemd unit", async () => {
    const host = await hostWith("docker-26");
    const unit = "[Service]\nEnvironmentFile=-/etc/default/docker\nExecStart=/bin/false\n";
    host.write("/usr/lib/systemd/system/docker.service", unit);
    const dropIn = "[Service]\nExecStart=\nExecStart=/usr/local/bin/dockerd \\\n $DOCKER_OPTS\n";
    host.write("/etc/systemd/system/docker.service.d/site.conf", dropIn);
    host.write("/etc/default/docker", 'DOCKER_OPTS="--default-runtime runc"\n');
    expect((await host.gpuslice("install", "docker")).stderr).toContain("the unit docker.service");
    host.write("/etc/default/docker", 'DOCKER_OPTS="--config-file /etc/site.json"\n');
    await host.must([GPUSLICE, "install", "docker"]);
    expect(host.read("/etc/site.json")).toContain("gpuslice");
  });
});

describeWith(["docker-26", "containerd-2"].flatMap(containerdNeeds), "containerd", () => {
  test.each([
    ["no version", "oom_score = 0\n", /has no version, so containerd 2/],
    ["version 1", "version = 1\n", /containerd would ignore the runtimes/],
  ])(
    "2 is not given a runtime that it would ignore, in a config with %s",
    async (_, text, reason) => {
      const host = await hostWith("containerd-2");
      host.write(CONFIG_TOML, text);
      const { code, stderr } = await host.gpuslice("install", "containerd");
      expect(stderr).toMatch(reason);
      expect([code, host.read(CONFIG_TOML)]).toEqual([2, text]);
    },
  );

  test.each(["docker-26", "containerd-2"])(
    "of %s is followed into its imports",
    async (release) => {
      const host = await hostWith(release);
      const section = 'plugins."io.containerd.grpc.v1.cri".containerd';
      const dropIn = "/etc/containerd/conf.d/99-nvidia.toml";
      const files = {
        "/etc/site.toml": 'version = 2\nimports = ["/etc/containerd/conf.d/*.toml"]\n',
        [dropIn]: `version = 2
[${section}]
  default_runtime_name = "nvidia"
[${section}.runtimes.nvidia]
  runtime_type = "io.containerd.runc.v2"
  options.BinaryName = "/usr/bin/nvidia-container-runtime"
`,
      };
      for (const [path, text] of Object.entries(files)) host.write(path, text);
      host.write("/usr/bin/nvidia-container-runtime", '#!/bin/sh\nexec runc "$@"\n', 0o755);
      const daemon = await startContainerd(host, "-c", "/etc/site.toml");
      await host.must([GPUSLICE, "install", "containerd"]);
      expect(host.read(dropIn)).toContain('default_runtime_name = "gpuslice"');
      expect((await findingOf(host, "containerd")).remedy).toContain(
        "systemctl restart containerd",
      );

      await daemon.stop();
      await startContainerd(host, "-c", "/etc/site.toml");
      await until(
        "CRI to start",
        async () => (await findingOf(host, "containerd")).status === "ok",
      );
      await host.must([GPUSLICE, "uninstall", "containerd"]);
      for (const [path, text] of Object.entries(files)) expect(host.read(path)).toBe(text);
    },
  );

  test("under k3s is refused, with the way to set it up", async () => {
    const host = await testHost({ gpus: 1 });
    const path = "/var/lib/rancher/k3s/agent/etc/containerd/config.toml";
    host.write(path, "version = 2\n");
    for (const flags of [[], ["--file", path]]) {
      const { code, stderr } = await host.gpuslice("install", "containerd", ...flags);
      expect(stderr).toMatch(/k3s generates .*config\.toml\.tmpl/);
      expect(code).toBe(2);
    }
    expect(await findingOf(host, "containerd")).toMatchObject({ status: "warn" });
    expect(host.read(path)).toBe("version = 2\n");
  });
});
