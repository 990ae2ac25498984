// Each way to get gpuslice, installed on a host that cannot see the checkout, must do the main job.
import { execFile } from "node:child_process";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { afterAll, beforeAll, expect, test } from "vitest";
import { version } from "../../package.json";
import { expectLimited, started } from "../engines/checks.js";
import { DAEMON_JSON, Docker, dockerNeeds } from "../engines/docker.js";
import { PREFIX } from "../engines/engine.js";
import { describeWith, program, ROOT, testHost } from "../support/index.js";

const SLOW_MS = 900_000;
const run = (command, args, cwd = ROOT) => promisify(execFile)(command, args, { cwd });

async function hostWithoutCheckout() {
  const docker = await Docker.start(await testHost());
  for (const folder of ["dist", "build", "node_modules"]) {
    await docker.host.must(["mount", "-t", "tmpfs", "hidden", join(ROOT, folder)]);
  }
  return docker;
}

async function expectMainJob(docker, executable = "gpuslice") {
  expect(await docker.host.must([executable, "--version"])).toBe(`${version}\n`);
  await docker.install(executable);
  const engine = docker.engine();
  const name = await started(engine);
  await expectLimited(engine, name);
  return { engine, name };
}

/** A repository of the files as they are now, committed or not. Returns its URL. */
async function commitWorkingTree(repository) {
  await run("git", ["init", repository]);
  const git = ["--git-dir", join(repository, ".git"), "--work-tree", ROOT];
  const author = ["-c", "user.name=test", "-c", "user.email=test@localhost"];
  await run("git", [...git, "add", "--all"]);
  await run("git", [...git, ...author, "commit", "--quiet", "--no-gpg-sign", "--message=test"]);
  return `git+file://${repository}`;
}

const needs = [...dockerNeeds(), ...["dpkg", "rpmbuild", "man", "git"].map(program)];

describeWith(needs, "packages", () => {
  let downloads;
  const download = (ending) =>
    join(
      downloads,
      fs.readdirSync(downloads).find((name) => name.endsWith(ending)),
    );

  beforeAll(async () => {
    downloads = fs.mkdtempSync(join(tmpdir(), "gpuslice-packages-"));
    const made = (await run("npm", ["run", "--silent", "package"])).stdout.trim().split("\n");
    await run("mv", [...made, "dist/SHA256SUMS", downloads]);
  }, SLOW_MS);
  afterAll(() => fs.rmSync(downloads, { recursive: true }));

  test("the checksums cover all three", async () => {
    const { stdout } = await run("sha256sum", ["--check", "SHA256SUMS"], downloads);
    expect(stdout).toMatch(/^\S+\.deb: OK\n\S+\.rpm: OK\n\S+\.tar\.gz: OK\n$/);
  });

  // This host's libraries are not in rpm's database, hence --nodeps.
  test.each([
    [".deb", ["dpkg", "--no-triggers", "--install"], ["dpkg", "--no-triggers", "--remove"]],
    [
      ".rpm",
      ["rpm", "--dbpath=/var/rpm", "--nodeps", "--upgrade", "--replacepkgs"],
      ["rpm", "--dbpath=/var/rpm", "--erase"],
    ],
  ])(
    "the %s installs, upgrades under a running container, and goes",
    async (ending, install, remove) => {
      const docker = await hostWithoutCheckout();
      const { host } = docker;
      await host.must([...install, download(ending)]);
      const { engine, name } = await expectMainJob(docker);
      expect(fs.readdirSync(host.path(PREFIX))).toEqual(["docker"]);

      const wrapper = `${PREFIX}/docker/gpuslice-runtime`;
      fs.appendFileSync(host.path(wrapper), "older");
      await host.must([...install, download(ending)]);
      await host.must(["cmp", wrapper, "/usr/bin/gpuslice-runtime"]);
      await expectLimited(engine, name);
      await engine.remove(name);

      await host.must([...remove, "gpuslice"]);
      expect(fs.existsSync(host.path("/usr/bin/gpuslice"))).toBe(false);
      expect(fs.readFileSync(host.path(DAEMON_JSON), "utf8")).not.toContain("gpuslice");
      await started(engine, {});
    },
    SLOW_MS,
  );

  test(
    "the tarball works, with its man page, completions, unit and config fragment",
    async () => {
      const docker = await hostWithoutCheckout();
      const { host } = docker;
      await host.must([
        "tar",
        "-xf",
        download(".tar.gz"),
        "-C",
        "/usr/local",
        "--strip-components=1",
      ]);

      const page = await host.run([
        "man",
        "--warnings",
        "-l",
        "/usr/local/share/man/man1/gpuslice.1.gz",
      ]);
      expect(page.stderr).toBe("");
      expect(page.stdout).toMatch(/gpuslice install docker[^]*--dry-run[^]*gpuslice ps/);
      const complete = `. /usr/local/share/bash-completion/completions/gpuslice
      COMP_WORDS=(gpuslice install po) COMP_CWORD=2; _gpuslice_yargs_completions; echo $COMPREPLY`;
      expect(await host.must(["bash", "-c", complete])).toBe("podman\n");

      const unit = host.path("/usr/local/lib/systemd/system/gpuslice-agent.service");
      expect(fs.readFileSync(unit, "utf8")).toContain("ExecStart=/usr/local/bin/gpuslice agent");

      // As with Ansible: the fragment alone, and no `gpuslice install`.
      await docker.stop();
      await host.must([
        "cp",
        "/usr/local/share/gpuslice/oci-config/engines/docker-daemon.json",
        DAEMON_JSON,
      ]);
      await docker.startDaemon();
      await expectLimited(docker.engine(), await started(docker.engine()));
      await expectMainJob(docker);
    },
    SLOW_MS,
  );

  test.each([
    [
      "the packed tarball",
      () => run("npm", ["pack", "--pack-destination", downloads]).then(() => download(".tgz")),
    ],
    ["a git URL", () => commitWorkingTree(join(downloads, "repository"))],
  ])(
    "npm install -g from %s works, and Docker outlasts its removal",
    async (_, source) => {
      const docker = await hostWithoutCheckout();
      const prefix = join(docker.host.dir, "npm");
      await run("npm", ["install", "--global", "--prefix", prefix, await source()], downloads);
      const { engine } = await expectMainJob(docker, join(prefix, "bin/gpuslice"));
      fs.rmSync(prefix, { recursive: true });
      await expectLimited(engine, await started(engine));
    },
    SLOW_MS,
  );
});
