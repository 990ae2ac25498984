import { expect, test } from "vitest";
import { startAgentAsUnit } from "../agent/agent.js";
import { dockerLike, gpuFlags } from "../engines/docker.js";
import { annotationFlags, clientIn, makeImage } from "../engines/engine.js";
import { podmanNeeds, setUpPodman } from "../engines/podman.js";
import { untilState } from "../sharing/checks.js";
import { describeWith, GiB, program, testHost, until } from "../support/index.js";
import { configure, expectTwoGib, ps, traces } from "../support/slice-checks.js";
import { addUsers, as, type Name, rootlessPodman, runAs } from "./users.js";

const TWO_GIB = { request: { memory: "2g", gpus: "device=0" } };

async function podmanHost(runtime: string, settings: object) {
  const host = await testHost({ gpus: 2 });
  const image = makeImage(host);
  await addUsers(host);
  await setUpPodman(host, image, "/usr/bin/gpuslice");
  await host.must(["install", "-m", "644", image, "/run/image.tar"]);
  configure(host, settings);

  /** That user's own Podman. Its containers are given both GPUs. */
  const podmanOf = async (name: Name, ...flags: string[]) => {
    const cli = await rootlessPodman(host, name, runtime);
    const gpus = gpuFlags(host, host.gpus);
    const flagsFor = (job) => [...annotationFlags(job), ...gpus, "--stop-timeout=0", ...flags];
    return { cli, ...dockerLike(host, cli, flagsFor) };
  };
  return { host, podmanOf };
}

const STARTED = { code: 0, stderr: "" };
const refused = (reason: RegExp) => ({
  code: expect.toSatisfy(Boolean),
  stderr: expect.stringMatching(reason),
});

async function gpusIn(engine, name: string): Promise<string[]> {
  const listing = await engine.host.must([...engine.exec(name), "nvidia-smi", "-L"]);
  return listing.match(/GPU-[\w-]+/g);
}

for (const runtime of ["runc", "crun"]) {
  describeWith([...podmanNeeds, program("newuidmap")], `rootless Podman with ${runtime}`, () => {
    test("gets a slice that is listed, limited, guarded, its user's to update, and released", async () => {
      const settings = { userSlices: true, quotas: { "*": { memory: "6g" } } };
      const { host, podmanOf } = await podmanHost(runtime, settings);
      await startAgentAsUnit(host);
      const ann = await podmanOf("ann", "--user=1234"); // one of her subordinate uids
      const ben = await podmanOf("ben", "--userns=keep-id");
      for (const engine of [ann, ben]) {
        expect(await engine.start("web", TWO_GIB)).toMatchObject(STARTED);
        await expectTwoGib(await clientIn(engine, "web"));
      }
      expect(await ps(host)).toMatchObject(
        ["ann", "ben"].map((user) => ({ user, name: "web", engine: "podman" })),
      );
      const asking = (more) =>
        ann.start(`${Math.random()}`, { request: { ...TWO_GIB.request, ...more } });
      expect(await asking({ memory: "5g" })).toMatchObject(refused(/quota/));
      expect(await asking({ user: "ben" })).toMatchObject(refused(/only root may charge/));
      expect(await ann.start("plain", {})).toMatchObject(refused(/counts as its whole GPUs/));

      await host.must(as("ann", "gpuslice", "update", "web", "--memory", "3g"));
      const keep = as("ann", "gpuslice", "update", "web", "--memory", "1g", "--keep");
      expect(await host.run(keep)).toMatchObject(refused(/is rootless; leave --keep out/));
      const client = await clientIn(ann, "web");
      expect((await client.must("context", "meminfo")).total).toBe(3 * GiB);
      await client.must("alloc 4g raw");
      await expect(client.ask("sleep 60000")).rejects.toThrow(/no answer/);

      await ann.restart("web");
      await expectTwoGib(await clientIn(ann, "web"));
      expect(await ps(host)).toHaveLength(2);
      for (const engine of [ann, ben]) expect(await engine.remove("web")).toMatchObject(STARTED);
      expect(await ps(host)).toEqual([]);
      await until("the slices' files to go", async () => (await traces(host)).length === 0);
    });

    test("is placed, at once or after a wait, and has only the chosen GPU", async () => {
      const { host, podmanOf } = await podmanHost(runtime, { userSlices: true });
      await startAgentAsUnit(host);
      const ann = await podmanOf("ann", "--user=1234");
      await runAs(host, "ben", "--gpus", "0", "--memory", "50g");
      const big = { request: { gpus: "auto", memory: "50g", wait: "true" } };
      expect(await ann.start("first", big)).toMatchObject(STARTED);
      expect(await gpusIn(ann, "first")).toEqual([host.gpu(1).uuid]);

      for (const name of ["abandoned", "second"])
        expect(await ann.start(name, big)).toMatchObject(STARTED);
      await untilState(host, "second", "waiting");
      const blocked = gpusIn(ann, "second");
      await ann.remove("abandoned");
      await ann.remove("first");
      expect(await blocked).toEqual([host.gpu(1).uuid]);
      const client = await clientIn(ann, "second");
      expect((await client.must("context", "meminfo")).total).toBe(50 * GiB);
      expect((await host.must(as("ann", "nvidia-smi", "-L"))).match(/GPU-/g)).toHaveLength(2);
      const helpers = () => host.run(["pgrep", "-u", "ann", "-f", "gpuslice hide-gpus"]);
      await until("the processes that hide GPUs to end", async () => (await helpers()).code === 1);
    });

    test("with no agent to ask, is told what the administrator has to do", async () => {
      const { podmanOf } = await podmanHost(runtime, {});
      const ann = await podmanOf("ann");
      expect(await ann.start("web", { request: { memory: "2g" } })).toMatchObject(
        refused(
          /administrator has to set \W+userSlices\W+ true .* `sudo gpuslice install agent && sudo systemctl enable --now gpuslice-agent`/,
        ),
      );
    });

    test("with no request, starts whatever is wrong, and gets the default when it can", async () => {
      const { host, podmanOf } = await podmanHost(runtime, {});
      const ann = await podmanOf("ann");
      const policy = { default: { memory: "2g" }, quotas: { "*": { memory: "4g" } } };
      const totalWith = async (text: string) => {
        host.write("/etc/gpuslice/config.json", text);
        expect(await ann.start("plain", {})).toMatchObject(STARTED);
        const { total } = await (await clientIn(ann, "plain")).must("context", "meminfo");
        expect(await ann.remove("plain")).toMatchObject(STARTED);
        return total;
      };
      const withAgent = JSON.stringify({ ...policy, userSlices: true });
      for (const text of ["{", JSON.stringify(policy), withAgent])
        expect(await totalWith(text)).toBeGreaterThan(70 * GiB);
      await startAgentAsUnit(host);
      expect(await totalWith(withAgent)).toBe(2 * GiB);
      await host.must(["chmod", "777", "/run/gpuslice/slices"]); // the agent refuses to write there
      expect(await totalWith(withAgent)).toBeGreaterThan(70 * GiB);
    });
  });
}
