import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import type { Client, Host } from "../support/index.js";
import { Container, CONTAINERS, describeWith, GiB, GPUSLICE, testHost } from "../support/index.js";
import { AS_USER, gpusliceAsUser, ps, traces, TWO_GIB } from "../support/slice-checks.js";

const run = (name: string) => [GPUSLICE, "run", "--name", name, "--memory=2g", "--gpus=1", "--"];
const mountsOf = ({ hostPid }: Client) =>
  readFileSync(`/proc/${hostPid}/mountinfo`, "utf8").trim().split("\n");
const inside = ({ hostPid }: Client) => ["nsenter", `--mount=/proc/${hostPid}/ns/mnt`];

async function useOneGib(host: Host, name: string): Promise<Client> {
  const client = await host.client({}, run(name));
  await client.must("context", "alloc 1g");
  return client;
}

describeWith(CONTAINERS, "the mount namespace of gpuslice run", () => {
  test("neither keeps nor receives other slices' mounts, but receives the host's", async () => {
    const host = await testHost();
    await Container.start(host, { request: TWO_GIB });
    const first = await host.client({}, run("first"));
    const count = mountsOf(first).length;
    await Container.start(host, { request: TWO_GIB });
    await host.client({}, run("second"));
    const third = await host.client({}, run("third"));
    expect([mountsOf(first).length, mountsOf(third).length]).toEqual([count, count]);

    await host.must(["sh", "-c", "mkdir /run/media && mount -t tmpfs later /run/media"]);
    expect(mountsOf(first).join("\n")).toContain(" /run/media ");
  });

  test("lets ps and update work on slices made before and after it", async () => {
    const host = await testHost();
    await useOneGib(host, "before");
    const own = await useOneGib(host, "own");
    await useOneGib(host, "after");
    await host.must([...inside(own), GPUSLICE, "update", "after", "--memory", "3g"]);
    const usage = async (command: string[]) =>
      (await ps(host, command)).map(({ name, gpus }) => [name, gpus[0]?.usedBytes]);
    const outside = await usage([GPUSLICE]);
    for (const [, usedBytes] of outside) expect(usedBytes).toBeGreaterThan(GiB);
    expect(await usage([...inside(own), GPUSLICE])).toEqual(outside);

    const asUser = [...inside(own), ...(await gpusliceAsUser(host))];
    expect(await usage(asUser)).toContainEqual(outside[1]);
    await host.client({}, AS_USER); // like the shell from which the user called sudo
    expect(await usage(asUser)).toEqual(outside);
  });

  test("leaves no mount on the host once the last slice is gone", async () => {
    const host = await testHost();
    await host.must([...run("brief"), "true"]);
    await (await Container.start(host, { request: TWO_GIB })).remove();
    expect(await traces(host)).toEqual([]);
    await host.must(["rm", "-r", "/run/gpuslice"]);
  });
});
