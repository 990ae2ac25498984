import { expect, test } from "vitest";
import { describeWith, GiB, testHost } from "../support/index.js";
import { traces } from "../support/slice-checks.js";
import { gpuFlags } from "./docker.js";
import { IMAGE } from "./engine.js";
import { podmanNeeds, setUpPodman } from "./podman.js";

describeWith(podmanNeeds, "root's Podman with --uidmap", () => {
  test.each(["crun", "runc"])(
    "starts a GPU container, and honours a request (%s)",
    async (runtime) => {
      const host = await testHost();
      const flags = [...(await setUpPodman(host)), ...gpuFlags(host), "--uidmap=0:100000:65536"];
      const run = ["podman", `--runtime=${runtime}`, "run", "--rm", "--network=none", ...flags];
      const meminfo = (...request: string[]) =>
        host.must([...run, ...request, "--entrypoint=gpu-client", IMAGE, "context", "meminfo"]);
      expect(await meminfo()).toContain(`"total":${host.gpu().usableBytes}`);
      expect(await meminfo("--annotation=gpuslice.memory=2g")).toContain(`"total":${2 * GiB}`);
      expect(await meminfo("--env=GPUSLICE_MEMORY=2g")).toContain(`"total":${2 * GiB}`);
      await expect(meminfo("--annotation=gpuslice.memory=900g")).rejects.toThrow(
        /gpuslice: .*900 GiB/,
      );
      expect(await traces(host)).toEqual([]);
    },
  );
});
