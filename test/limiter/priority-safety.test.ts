// Priority through the built executable, on the simulated driver. test/native has its policy's tests.
import { readdirSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { scrape, startAgent } from "../agent/agent.js";
import {
  type Client,
  CONTAINERS,
  Container,
  describeWith,
  EARLIER,
  earlierBuild,
  GPUSLICE,
  type Host,
  outputOf,
  STATUS,
  testHost,
  until,
} from "../support/index.js";
import { asNobody } from "../support/nobody.js";
import { configure, expectRefusal } from "../support/slice-checks.js";
import { expectShares, hogIn, untilPaused } from "./shares.js";
import { clientAfter, gpuStatusOf, statusOf } from "./slices.js";

/** It works for a third of the time, in gaps that are too short for a lower class to be let in. */
const TOKENS = "load 300 600";

async function serviceBesideHog(high = "high", low = "normal") {
  const host = await testHost({ gpus: 1 });
  const service = await Container.start(host, { request: { priority: high } });
  const batch = await Container.start(host, { request: { priority: low } });
  const hog = await hogIn(batch);
  const server = await clientAfter(service, "context", TOKENS);
  await untilPaused(host, hog);
  return { host, service, batch, hog, server };
}

async function shareOf(host: Host, { hostPid }: Client, ms: number): Promise<number> {
  return (await host.driver.shares([[hostPid]], ms))[0];
}

const threadsOf = ({ hostPid }: Client) =>
  readdirSync(`/proc/${hostPid}/task`).map((id) =>
    readFileSync(`/proc/${hostPid}/task/${id}/comm`, "utf8").trim(),
  );

describeWith(CONTAINERS, "a lower class", () => {
  test.each([
    ["high", "normal"],
    ["normal", "low"],
  ])("yields: %s holds off %s, which still runs every 2 s", async (high, low) => {
    // A service that waits for a CPU leaves gaps, which the hog rightly uses.
    const host = await testHost({ gpus: 1, realTime: true });
    const start = (priority) =>
      host.client({}, [GPUSLICE, "run", "-q", "--priority", priority, "--"]);
    const [hog, server] = [await start(low), await start(high)];
    await hog.must("context", "hog");
    await server.must("context", TOKENS);
    await untilPaused(host, hog);
    for (let round = 0; round < 2; round++) {
      const share = await shareOf(host, hog, 2100);
      expect(share).toBeGreaterThan(0);
      expect(share).toBeLessThan(0.2);
    }
    expect((await host.driver.process(server.hostPid)).pauses).toBe(0);
    await server.must("load 0");
    expect(await shareOf(host, hog, 1000)).toBeGreaterThan(0.95);
  });

  test.each(["killed", "stopped", "frozen"])("runs again when the service is %s", async (how) => {
    const { host, service, hog, server } = await serviceBesideHog();
    if (how === "frozen") outputOf(await service.runtime("pause", service.id), "runc pause");
    else server.signal(how === "killed" ? "SIGKILL" : "SIGSTOP");
    expect(await shareOf(host, hog, 1000)).toBeGreaterThan(0.95);
    if (how === "frozen") outputOf(await service.runtime("resume", service.id), "runc resume");
    if (how === "stopped") server.signal("SIGCONT");
    if (how !== "killed") await untilPaused(host, hog);
  });

  test("keeps its cap once it has yielded", async () => {
    const { host, batch, hog, server } = await serviceBesideHog();
    await host.must([GPUSLICE, "update", batch.id, "--compute", "30"]);
    await sleep(1000);
    await server.must("load 0");
    await expectShares(host, [[hog.hostPid], 30]);
  });

  test("follows an update of either class", async () => {
    const { host, service, batch, hog, server } = await serviceBesideHog();
    const report = await host.must([GPUSLICE, "update", service.id, "--priority", "Normal"]);
    expect(report).toContain("priority high -> normal");
    await sleep(500);
    expect(await shareOf(host, hog, 1000)).toBeGreaterThan(0.5);
    await host.must([GPUSLICE, "update", batch.id, "--priority", "high"]);
    await hog.must("destroy 0", "context", TOKENS);
    await untilPaused(host, server);
  });

  test("yields on the service's GPU alone", async () => {
    const host = await testHost({ gpus: 2 });
    const start = (priority, gpus) => Container.start(host, { request: { priority }, gpus });
    const batch = await start("low", [0, 1]);
    const env = { CUDA_DEVICE_ORDER: "PCI_BUS_ID" };
    const hog = await batch.client({ env });
    await hog.must("context 0", "hog", "context 1", "hog");
    await clientAfter(await start("high", [0]), "context", TOKENS);
    await untilPaused(host, hog);
    await sleep(500);
    expect((await host.driver.process(hog.hostPid, 1)).pauses).toBe(0);
  });

  test("yields under `run`, also without root", async () => {
    const host = await testHost({ gpus: 1 });
    const low = ["run", "-q", "--priority", "low", "--", "gpu-client", "context", "hog", "hold"];
    host.spawn(["env", "TMPDIR=/dev/shm", ...asNobody(host), ...low]);
    const busy = async () => (await host.driver.truth()).processes.find(({ busyNs }) => busyNs > 0);
    await until("the job to run", async () => (await busy()) !== undefined);
    host.spawn([
      GPUSLICE,
      "run",
      "--priority",
      "high",
      "--",
      "gpu-client",
      "context",
      TOKENS,
      "hold",
    ]);
    await until("a pause", async () =>
      (await host.driver.truth()).processes.some(({ pauses }) => pauses > 0),
    );
  });
});

describeWith(CONTAINERS, "a service", () => {
  test.each(["destroy 0", "abandon device", "abandon descriptor", "exec"])(
    "survives `%s` while its put pointers are polled, and is heard again",
    async (command) => {
      const { host, hog, server } = await serviceBesideHog();
      await server.must("load 0", `all launch 100; ${command}`, "sleep 300", "context", TOKENS);
      await untilPaused(host, hog);
    },
  );

  test("has no priority thread while no lower class is busy on its GPU", async () => {
    const host = await testHost({ gpus: 2 });
    const start = (request, gpus) => Container.start(host, { request, gpus });
    const server = await clientAfter(await start({ priority: "high" }, [0]), "context", TOKENS);
    const idle = await clientAfter(await start({ weight: "100" }, [0]), "context");
    const elsewhere = await hogIn(await start({ weight: "100" }, [1]));
    await sleep(3000); // a new context counts as busy at first
    for (const client of [server, idle, elsewhere])
      expect(threadsOf(client)).not.toContain("gpuslice-prio");
  });
});

describeWith(CONTAINERS, "the host shows", () => {
  test("each slice's class, and the time that it yielded", async () => {
    const { host, service, batch } = await serviceBesideHog("high", "low");
    await until("a second", async () => (await gpuStatusOf(batch)).yieldedSeconds > 1);
    expect(await statusOf(service)).toMatchObject({
      ...{ priority: "high", prioritySource: "gpuslice.priority", canYield: true, fault: null },
      gpus: [{ yieldedSeconds: 0 }],
    });
    const output = (...words) => host.must([GPUSLICE, ...words]);
    expect(await output("ps")).toMatch(/PRIORITY.*YIELDED[^]* low .* 0s +[1-9][\d.]*s /);
    expect(await output("inspect", batch.id)).toMatch(/priority +low[^]*time yielded +[1-9]/);
    expect(await output("top", "--once")).toMatch(/\(low\).*yielded [1-9]/);
    await startAgent(host);
    const metrics = await scrape(host);
    expect(metrics).toMatch(/^gpuslice_slice_info\{.*priority="high"/m);
    expect(metrics).toMatch(/^gpuslice_slice_yielded_seconds_total\{.*\} [1-9]/m);
  });

  test("a fault while the driver will not pause a lower class", async () => {
    const { host, batch, hog } = await serviceBesideHog();
    await host.driver.inject("pause", { status: STATUS.notSupported });
    await until("the fault", async () => /cannot yield/.test((await statusOf(batch)).fault ?? ""));
    await host.driver.heal();
    await until("it to clear", async () => (await statusOf(batch)).fault === null);
    await untilPaused(host, hog);
  });

  test("a fault if a service's put pointers are not found; its time slice is still long", async () => {
    const host = await testHost({ gpus: 1 });
    await host.driver.inject("mappingAddress", { status: STATUS.notSupported });
    const service = await Container.start(host, { request: { priority: "high" } });
    const server = await hogIn(service);
    await hogIn(await Container.start(host, { request: { weight: "100" } }));
    await expectShares(host, [[server.hostPid], 100]);
    expect((await statusOf(service)).fault).toMatch(/put pointers were not found/);
  });
});

describeWith(CONTAINERS, "a high priority is refused", () => {
  test("without root, unless a quota allows it", async () => {
    const host = await testHost({ gpus: 1 });
    const gpuslice = ["env", "TMPDIR=/dev/shm", ...asNobody(host)];
    const run = [...gpuslice, "run", "-q", "--priority", "high", "--", "true"];
    expect(await host.run(run)).toMatchObject({ stderr: expect.stringMatching(/without root/) });
    configure(host, { quotas: { nobody: { priority: "high" } } });
    expect(await host.run(run)).toMatchObject({ code: 0 });
  });

  test("above the user's quota, at the start and in an update", async () => {
    const host = await testHost({ gpus: 1 });
    configure(host, { quotas: { "*": { priority: "low" } } });
    await expectRefusal(
      host,
      { request: { user: "ada", priority: "high" } },
      /quota of user "?.*ada/,
    );
    const container = await Container.start(host, { request: { user: "ada" } });
    expect((await statusOf(container)).priority).toBe("low");
    const { code, stderr } = await host.gpuslice("update", container.id, "--priority", "normal");
    expect([code, stderr]).toEqual([1, expect.stringContaining("normal is above low")]);
  });
});

describeWith([...CONTAINERS, earlierBuild], "a slice that an earlier release started", () => {
  test("is shown as unable to yield, and takes no priority", async () => {
    const host = await testHost({ gpus: 1 });
    const old = await Container.start(host, { request: { memory: "2g" }, executable: EARLIER });
    expect(await statusOf(old)).toMatchObject({ priority: "normal", canYield: false });
    expect(await host.must([GPUSLICE, "ps"])).toContain("cannot yield");
    const { stderr } = await host.gpuslice("update", old.id, "--priority", "low");
    expect(stderr).toMatch(/earlier release.*restart it/);

    // The host-wide file was empty, and has grown for the new slices.
    const hog = await hogIn(await Container.start(host, { request: { priority: "low" } }));
    const service = await Container.start(host, { request: { priority: "high" } });
    await clientAfter(service, "context", TOKENS);
    await untilPaused(host, hog);
  });
});
