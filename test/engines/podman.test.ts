import * as fs from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { describeWith, makeRootfs, suiteHost, until } from "../support/index.js";
import { checkEngine, expectLimited, hideExecutable, refusal, SLICE, started } from "./checks.js";
import { dockerLike, gpuFlags } from "./docker.js";
import { annotationFlags } from "./engine.js";
import { podmanNeeds, setUpPodman } from "./podman.js";

describeWith(podmanNeeds, "Podman", () => {
  const host = suiteHost();
  let common;
  beforeAll(async () => void (common = await setUpPodman(host())));

  const asking = (job) => [...annotationFlags(job), ...(job.gpu === false ? [] : gpuFlags(host()))];
  const podman = (runtime, ...flags) =>
    dockerLike(host(), ["podman", `--runtime=${runtime}`], (job) => [
      ...common,
      ...asking(job),
      ...flags,
    ]);

  describe.each(["runc", "crun"])("with %s", (runtime) => {
    checkEngine(() => podman(runtime));

    test("a restart by policy is limited again", async () => {
      const engine = podman(runtime, "--restart=always");
      const name = await started(engine);
      const pid = async () =>
        Number(await host().must(["podman", "inspect", "--format={{.State.Pid}}", name]));
      const first = await pid();
      process.kill(first, "SIGKILL");
      await until("the restart", async () => ![0, first].includes(await pid()));
      await expectLimited(engine, name);
    });
  });

  test("the environment form counts", async () => {
    const engine = podman("crun", "--env=GPUSLICE_MEMORY=2g");
    await expectLimited(engine, await started(engine, {}));
  });

  test("the user is told when the executable is gone", async () => {
    hideExecutable(host());
    const piped = ["bash", "-o", "pipefail", "-c", '"$@" 2>&1 | cat >&2', "bash", "podman"];
    const engine = dockerLike(host(), piped, (job) => [...common, ...asking(job)]);
    expect(await refusal(engine, SLICE)).toContain("run `gpuslice install` again");
  });

  describe.each(["runc", "crun"])("rootless, with %s", (runtime) => {
    const UID = 61234;
    let rootless;
    beforeAll(async () => {
      const home = join(host().dir, `home-${runtime}`);
      const rootfs = makeRootfs(join(home, "rootfs"));
      fs.appendFileSync(host().path("/etc/passwd"), `tester:x:${UID}:${UID}::/:/bin/sh\n`);
      await host().must(["chown", "-R", `${UID}:${UID}`, home]);
      const user = ["setpriv", `--reuid=${UID}`, `--regid=${UID}`, "--clear-groups"];
      const env = ["env", `HOME=${home}`, `XDG_RUNTIME_DIR=${home}`];
      const cli = [
        ...user,
        ...env,
        "podman",
        "--log-level=fatal",
        "--storage-driver=vfs",
        `--runtime=${runtime}`,
      ];
      const flags = ["--stop-timeout=0", "--rootfs"];
      rootless = dockerLike(
        host(),
        cli,
        (job) => [...asking(job), ...flags, rootfs, "gpu-client"],
        "hold",
      );
    });

    test("a request is refused with the reason", async () => {
      expect(await refusal(rootless, SLICE)).toMatch(/gpuslice: .*rootless/);
    });

    test("a GPU container with no request starts", async () => {
      const name = await started(rootless, {});
      expect(await host().must([...rootless.exec(name), "gpu-client", "context"])).toContain(
        '"status":0',
      );
    });
  });
});
