// Whatever happens to a throttled process, it goes on getting its share: no more, and never nothing.
import { constants } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import {
  CONTAINERS,
  type Call,
  Container,
  type ContainerOptions,
  type Effect,
  GPUSLICE,
  STATUS,
  addFile,
  describeWith,
  outputOf,
  until,
} from "../support/index.js";
import { expectShares, hogIn, untilPaused } from "./shares.js";
import { clientAfter, statusOf, testSlice } from "./slices.js";

const CAP = 30;

async function throttledHog(options?: ContainerOptions) {
  const { host, container } = await testSlice({ compute: String(CAP) }, options);
  const hog = await hogIn(container);
  await untilPaused(host, hog);
  const expectCapped = (...pids: number[]) =>
    expectShares(host, [pids.length > 0 ? pids : [hog.hostPid], CAP]);
  const hostPidOf = async (pid: number) =>
    (await host.driver.truth()).processes.find(({ innerPid }) => innerPid === pid)?.pid ?? NaN;
  return { host, container, hog, expectCapped, hostPidOf };
}

describeWith(CONTAINERS, "a throttled process gets its share", () => {
  test("while other contexts come, work and go", async () => {
    const { host, hog, expectCapped } = await throttledHog();
    for (let round = 0; round < 10; round++) {
      const { id } = await hog.must("context");
      await hog.must("launch 1000", "sync");
      await untilPaused(host, hog);
      await hog.must(`destroy ${id}`);
    }
    await expectCapped();
  });

  test.each(["destroy 0", "abandon device", "abandon client", "abandon descriptor", "exec"])(
    "in a new context, after `%s` in a pause",
    async (command) => {
      const { hog, expectCapped } = await throttledHog();
      await hog.must(command, "context", "launch 1000", "sync", "hog");
      await expectCapped();
    },
  );

  test("after children that it forked in a pause have stayed or exited", async () => {
    const { host, hog, expectCapped } = await throttledHog();
    await hog.must("fork");
    await untilPaused(host, hog);
    await hog.ask("fork exit 0");
    await expectCapped();
  });

  test("together with a forked child that has work of its own", async () => {
    const { host, hog, expectCapped, hostPidOf } = await throttledHog();
    const child = await hostPidOf((await hog.must("fork context; hog")).pid);
    await expectCapped(hog.hostPid, child);
    await expectShares(host, [[hog.hostPid], CAP / 2], [[child], CAP / 2]);
  });

  test.each(["exits", "is killed"])("when another of the slice %s in a pause", async (how) => {
    const { host, container, expectCapped } = await throttledHog();
    const other = await hogIn(container);
    await untilPaused(host, other);
    if (how === "exits") expect((await other.end()).code).toBe(0);
    else await other.kill();
    await expectCapped();
  });

  test("after SIGSTOP and SIGCONT", async () => {
    const { hog, expectCapped } = await throttledHog();
    hog.signal("SIGSTOP");
    await sleep(500);
    hog.signal("SIGCONT");
    await expectCapped();
  });

  test("after its container was frozen and thawed", async () => {
    const { container, expectCapped } = await throttledHog();
    outputOf(await container.runtime("pause", container.id), "runc pause");
    await sleep(500);
    outputOf(await container.runtime("resume", container.id), "runc resume");
    await expectCapped();
  });

  test("after a CPU quota starved it, and some even then", async () => {
    const { host, container, hog, expectCapped } = await throttledHog();
    const quota = async (us: number) =>
      outputOf(await container.runtime("update", `--cpu-quota=${us}`, container.id), "runc update");
    await container.must(["sh", "-c", "(while [ ! -e /tmp/end ]; do :; done) >/dev/null 2>&1 &"]);
    await quota(2000);
    const busyNs = async () => (await host.driver.process(hog.hostPid)).busyNs;
    for (let round = 0; round < 3; round++) {
      await untilPaused(host, hog);
      const before = await busyNs();
      await until("more GPU time", async () => (await busyNs()) > before);
    }
    await quota(-1);
    await container.must(["touch", "/tmp/end"]);
    await expectCapped();
  });

  test("in a time namespace, in step with the rest of its slice", async () => {
    const caps = ["CAP_SYS_ADMIN", "CAP_SYS_TIME"];
    const { container, hog, expectCapped, hostPidOf } = await throttledHog({
      edit: (spec, rootfs) => {
        spec.process.capabilities = { bounding: caps, effective: caps, permitted: caps };
        addFile(rootfs, "/usr/bin/unshare", "/opt/unshare");
      },
    });
    const shift = ["/opt/unshare", "--time", "--fork", "--monotonic=86400", "--boottime=86400"];
    const shifted = await container.client({}, shift);
    await shifted.must("context", "hog");
    await expectCapped(hog.hostPid, await hostPidOf(shifted.pid));
    await hog.end();
    await expectCapped(await hostPidOf(shifted.pid));
  });

  // With one call skipped or not, the failures begin at a resume or at a pause.
  test.each<[Effect, number]>([
    [{ status: STATUS.generic }, 0],
    [{ status: STATUS.generic }, 1],
    [{ errno: constants.errno.EINTR }, 0],
    [{ errno: constants.errno.ENOMEM }, 1],
  ])("after the driver answered %o to pausing and resuming (skip %i)", async (effect, skip) => {
    const { host, expectCapped } = await throttledHog();
    await host.driver.inject("pause", effect, { skip, times: 5 });
    await expectCapped();
    expect(await host.driver.faultsHit()).toBeGreaterThan(0);
  });

  test.each<Call>(["switchCounts", "utilization", "setTimeslice"])(
    "when the driver has no control for %s",
    async (call) => {
      const { host, container } = await testSlice({ compute: String(CAP) });
      const hog = await clientAfter(container, "context");
      await host.driver.inject(call, { status: STATUS.notSupported });
      await host.must([GPUSLICE, "update", container.id, "--weight", "300"]); // needs a new time slice
      await hog.must("hog");
      await expectShares(host, [[hog.hostPid], CAP]);
      expect(await host.driver.faultsHit()).toBeGreaterThan(0);
    },
  );

  // The state is asked for only when a pause falls between two kernels.
  test("when the driver has no control for a channel's state", async () => {
    const { host, container } = await testSlice({ compute: String(CAP) });
    await host.driver.inject("channelState", { status: STATUS.notSupported });
    const client = await clientAfter(container, "context", "load 300 300");
    await until("a query of the state", async () => (await host.driver.faultsHit()) > 0);
    await client.must("load 0", "hog");
    await expectShares(host, [[client.hostPid], CAP]);
  });
});

describeWith(CONTAINERS, "on a driver that cannot pause", () => {
  test("a capped slice gets no context and the host says why; others work", async () => {
    const { host, container } = await testSlice({ compute: String(CAP) });
    await host.driver.inject("pause", { status: STATUS.notSupported });
    expect((await container.exec(["gpu-client", "context"])).code).toBe(1);
    expect((await statusOf(container)).fault).toMatch(/pause/);
    const uncapped = await Container.start(host, { request: { memory: "2g", weight: "200" } });
    await expectShares(host, [[(await hogIn(uncapped)).hostPid], 100]);
  });
});
