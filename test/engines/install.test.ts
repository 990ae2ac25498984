/** What `install` does with files, where no engine runs. */
import * as fs from "node:fs";
import { expect, test } from "vitest";
import { describeWith, GPUSLICE, HOST, testHost } from "../support/index.js";
import { DAEMON_JSON } from "./docker.js";
import { PREFIX } from "./engine.js";

describeWith(HOST, "install", () => {
  test.each([
    ["docker", "of 100 MB", () => " ".repeat(100e6), /larger than 1 MiB/],
    ["docker", "nested deeply", () => `{"a":${"[".repeat(1e5)}`, /more than 64 levels/],
    ["containerd", "nested deeply", () => `a=${"[".repeat(1e5)}${"]".repeat(1e5)}`, /64 levels/],
    ["containerd", "with a deep key", () => `${"a.".repeat(200)}a = 1`, /64 levels/],
    ["docker", "with a repeated key", () => '{"runtimes":{},\n"runtimes":{}}', /line 2: .* twice/],
  ])("%s refuses a config %s", async (engine, _, text, reason) => {
    const host = await testHost({ gpus: 1 });
    host.write("/etc/site.conf", text());
    const { code, stderr } = await host.gpuslice("install", engine, "--file=/etc/site.conf");
    expect(stderr).toMatch(reason);
    expect(code).toBe(2);
  });

  test("keeps the first backup, and leaves /dev/null a device", async () => {
    const host = await testHost({ gpus: 1 });
    host.write(DAEMON_JSON, "{}\n");
    await host.must([GPUSLICE, "install", "docker", "--no-default"]);
    await host.must([GPUSLICE, "install", "docker"]);
    expect(host.read(`${DAEMON_JSON}.before-gpuslice`)).toBe("{}\n");
    expect((await host.gpuslice("install", "docker", "--file=/dev/null")).code).toBe(1);
    expect(fs.statSync(host.path("/dev/null")).isCharacterDevice()).toBe(true);
  });

  test("agent provides a unit that systemd can enable, and uninstall removes it", async () => {
    const host = await testHost({ gpus: 1 });
    const path = "/usr/local/lib/systemd/system/gpuslice-agent.service";
    host.write("/etc/100% site.json", "{}");
    await host.must([GPUSLICE, "install", "agent", "--config", "/etc/100% site.json"]);
    const unit = host.read(path);
    expect(unit).toContain(`ExecStart=${PREFIX}/gpuslice --config "/etc/100%% site.json" agent\n`);
    expect(unit).toContain("UnsetEnvironment=NODE_OPTIONS\n");
    expect(unit).not.toMatch(/^(Protect|Private|Mount|\w+Paths=)/m);
    const verified = await host.run(["systemd-analyze", "verify", "--man=no", path]);
    expect(verified).toMatchObject({ code: 0, stderr: "" });

    await host.must(["systemctl", "--root=/", "enable", "gpuslice-agent"]);
    await host.must([GPUSLICE, "uninstall", "agent"]);
    const find = ["find", "/etc/systemd", "/usr/local/lib/systemd", "-name", "gpuslice*"];
    expect(await host.must(find)).toBe("");
  });
});
