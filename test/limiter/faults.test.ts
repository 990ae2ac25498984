// What `ps` says when the driver rejects one of the throttle's calls, and when it no longer does.
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import {
  CONTAINERS,
  type Call,
  type Container,
  GPUSLICE,
  STATUS,
  describeWith,
  until,
} from "../support/index.js";
import { hogIn, untilPaused } from "./shares.js";
import { clientAfter, statusOf, testSlice } from "./slices.js";

const REJECTED = { status: STATUS.notSupported };

const untilFault = (container: Container, words: RegExp) =>
  until(`the fault ${words}`, async () => words.test((await statusOf(container)).fault ?? ""));

const untilSound = (container: Container) =>
  until("the fault to clear", async () => (await statusOf(container)).fault === null);

describeWith(CONTAINERS, "a slice's fault", () => {
  test("says that weights do not work, until the driver sets time slices again", async () => {
    const { host, container } = await testSlice({ memory: "2g" });
    const idle = await clientAfter(container, "context");
    await host.driver.inject("setTimeslice", REJECTED);
    await host.must([GPUSLICE, "update", container.id, "--weight", "300"]);
    await untilFault(container, /weights do not work/);
    expect(await host.must([GPUSLICE, "ps"])).toMatch(/has a fault: weights do not work/);

    await host.driver.heal();
    await untilSound(container);
    expect((await host.driver.process(idle.hostPid)).groups[0].timesliceUs).toBe(6144);
  });

  test.each<Call>(["switchCounts", "utilization"])(
    "says that metering does not work, for as long as the driver rejects %s",
    async (call) => {
      const { host, container } = await testSlice({ compute: "30" });
      await host.driver.inject(call, REJECTED);
      await hogIn(container);
      await untilFault(container, /metering does not work/);
      await host.driver.heal();
      await untilSound(container);
    },
  );

  test.each(["pausing works again", "the process ends"])(
    "stays while pauses fail, and clears when %s",
    async (how) => {
      const { host, container } = await testSlice({ compute: "30" });
      const hog = await hogIn(container);
      await untilPaused(host, hog);
      await host.driver.inject("pause", REJECTED);
      await untilFault(container, /pause/);
      await sleep(500);
      expect((await statusOf(container)).fault).toMatch(/pause/);

      if (how === "the process ends") await hog.kill();
      else await host.driver.heal();
      await untilSound(container);
    },
  );

  test("clears when a context is created, after one was refused", async () => {
    const { host, container } = await testSlice({ compute: "30" });
    await host.driver.inject("pause", REJECTED);
    expect((await container.exec(["gpu-client", "context"])).code).toBe(1);
    expect((await statusOf(container)).fault).toMatch(/pause/);
    await host.driver.heal();
    await container.must(["gpu-client", "context"]);
    expect((await statusOf(container)).fault).toBeNull();
  });
});
