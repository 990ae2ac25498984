/** Which swapping slices are admitted, through the built executable on the simulated driver. */
import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { untilState } from "../sharing/checks.js";
import { Container, CONTAINERS, describeWith, GiB, GPUSLICE, testHost } from "../support/index.js";
import { configure, expectRefusal, gpusliceAsUser, ps, refused } from "../support/slice-checks.js";
import { as, runAs, sharedHost } from "../users/users.js";
import { limitsOf, smallHost, startSwapping, swapping } from "./admission-host.js";

const device = (path: string, major: number) => (spec) =>
  spec.linux.devices.push({ path, type: "c", major, minor: 0, fileMode: 0o666 });
const memoryCgroup = (limit: number) => (spec) => (spec.linux.resources.memory = { limit });
const RUN = ["run", "--swap", "--gpus", "0", "--memory", "1g", "--", "true"];

describeWith(CONTAINERS, "swapping slices", () => {
  test("add up to more than the card, reserve nothing, and each sees its own limit", async () => {
    const { host } = await smallHost();
    const [first, second] = [await startSwapping(host, "3g"), await startSwapping(host, "2g")];
    const { allowance, hostAllowance } = await limitsOf(host, first.id);
    expect([allowance, hostAllowance > 0]).toEqual([3 * GiB, true]);
    expect((await limitsOf(host, second.id)).allowance).toBeLessThanOrEqual(GiB);
    expect(JSON.parse(await host.must([GPUSLICE, "gpus", "--json"]))).toMatchObject([
      { sliceCount: 2, reservedBytes: 0, availableBytes: GiB },
    ]);
    expect((await (await first.client()).must("context", "meminfo")).total).toBe(3 * GiB);
    const check = ["check", "--annotation", "gpuslice.swap=true", "--env", "GPUSLICE_MEMORY=3g"];
    expect((await host.gpuslice(...check)).stdout).toMatch(/swap +yes[^]*GPU 0: .*, swaps/);

    await expectRefusal(host, swapping("3584m"), /5 GiB of 8 GiB is taken.*swap.hostMemory/);
    await expectRefusal(host, { request: { memory: "2g" } }, /needs 3 GiB there to run/);
    const waiter = await startSwapping(host, "3584m", { wait: "true" });
    expect((await untilState(host, waiter.id, "waiting")).queue?.reason).toMatch(/host RAM/);
    await first.remove();
    await untilState(host, waiter.id, "active");
    expect((await (await waiter.client()).must("context", "meminfo")).total).toBe(3.5 * GiB);
  });

  test("are refused with a cause and a remedy", async () => {
    const { host, killAgent } = await smallHost();
    const small = swapping("1g");
    await expectRefusal(host, { request: { swap: "true" } }, /needs a memory limit.*; give one/);
    for (const [path, major, name] of [
      ["/dev/rdma0", 231, "infiniband"],
      ["/dev/gdrdrv", 240, "gdrdrv"],
      ["/dev/nvidia-fs3", 241, "nvidia-fs"],
    ] as const) {
      const reason = new RegExp(`can open /dev/${name} cannot swap.*; use a container that lacks`);
      await expectRefusal(host, { ...small, edit: device(path, major) }, reason);
    }
    await expectRefusal(host, { ...small, edit: memoryCgroup(GiB) }, /limit of 1 GiB; raise that/);

    await Container.start(host, { request: { memory: "1g" }, id: `web-${process.pid}` });
    await (await host.client()).must("context", "alloc 1g");
    await expectRefusal(host, swapping("2g"), /does not fit.*outside any limit, web-\d+ holds 1/);

    await host.must(["mkdir", "/dev/infiniband"]);
    expect(await host.gpuslice(...RUN)).toMatchObject(refused(/can open \/dev\/infiniband/));
    expect((await host.gpuslice("run", "--swap=1g", "--", "true")).stderr).toMatch(/takes no size/);
    await killAgent();
    await expectRefusal(host, small, /agent .* is not running; start it/);
    configure(host, { overcommit: { memory: 2 } });
    await expectRefusal(host, small, /overcommit.memory is 2; ask the administrator/);
  });

  test("are refused on a driver whose structures were not checked", async () => {
    const host = await testHost({ gpus: 1, version: "535.230.02" });
    await expectRefusal(host, swapping("1g"), /550.54 to 595.x, and this host has 535.230.02/);
  });

  test("by the variable or the default are reservations where they cannot swap", async () => {
    const { host } = await smallHost({}, { default: { swap: true } });
    const request = { memory: "1g" };
    await Container.start(host, { request });
    await Container.start(host, { request, edit: device("/dev/gdrdrv", 240) });
    configure(host, {});
    await Container.start(host, { request, env: { GPUSLICE_SWAP: "1" } });
    await Container.start(host, { env: { GPUSLICE_SWAP: "1" } });
    await Container.start(host, { env: { GPUSLICE_SWAP: "/mnt/swap" }, gpus: [] });
    expect((await ps(host)).map(({ swap }) => Boolean(swap))).toEqual([true, false, true]);
    expect(readFileSync(host.path("/var/log/gpuslice.log"), "utf8")).toMatch(
      /"noSwapReason":"a slice that can open \/dev\/gdrdrv/,
    );
  });

  test("are resized under the same rules", async () => {
    const { host, killAgent } = await smallHost();
    const edit = memoryCgroup(2.5 * GiB);
    const { id } = await Container.start(host, { ...swapping("1g"), edit });
    const update = (memory: string) => host.gpuslice("update", id, "--memory", memory);
    expect((await update("2g")).stdout).toContain("memory 1 GiB -> 2 GiB");
    expect(await limitsOf(host, id)).toMatchObject({ limit: 2 * GiB, allowance: 2 * GiB });
    expect(await update("3g")).toMatchObject(refused(/memory cgroup's limit of 2.5 GiB/));
    expect((await update("max")).stderr).toMatch(/needs a memory limit/);
    await killAgent();
    expect((await update("1g")).code).toBe(0);
    expect(await limitsOf(host, id)).toMatchObject({ limit: GiB, allowance: GiB });
    expect(await update("2g")).toMatchObject(refused(/agent .* is not running/));
  });

  test("without root come from the agent, and count in the user's quota", async () => {
    const { host } = await sharedHost({ quotas: { "*": { memory: "2560m" } } }, 1);
    const client = await runAs(host, "ann", "--swap", "--memory", "2g", "--name", "job");
    expect((await client.must("context", "alloc 1g", "meminfo")).total).toBe(2 * GiB);
    expect((await limitsOf(host, "job")).allowance).toBe(2 * GiB);
    expect(await host.run(as("ann", "gpuslice", ...RUN))).toMatchObject(refused(/quota/));
    await host.must(["mknod", "/dev/gdrdrv", "c", "240", "0"]);
    expect(await host.run(as("ben", "gpuslice", ...RUN))).toMatchObject(refused(/gdrdrv/));
  });

  test("without root are refused where the agent makes no slices for users", async () => {
    const { host } = await smallHost();
    const command = [...(await gpusliceAsUser(host)), ...RUN];
    expect(await host.run(command)).toMatchObject(refused(/swap takes root.*userSlices/));
  });

  test("without root are told that the agent is away, where that is all that is missing", async () => {
    const host = await testHost({ gpus: 1 });
    configure(host, { userSlices: true });
    const gpuslice = await gpusliceAsUser(host);
    for (const flag of ["--swap", "--wait"]) {
      const result = await host.run([...gpuslice, "run", "--memory=1g", flag, "--", "true"]);
      expect(result).toMatchObject(refused(/agent[^\n]* is not running/));
      expect(result.stderr).not.toContain("userSlices");
    }
  });
});
