import { readdirSync, writeFileSync, writeSync } from "node:fs";
import { expect, test } from "vitest";
import { withFile } from "../../hook/linux/files.js";
import { SLOT, SLOT_GPU, USAGE } from "../../hook/store/region.js";
import {
  Client,
  Container,
  CONTAINERS,
  CONTEXT_BYTES,
  describeWith,
  GiB,
  GPUSLICE,
  type Host,
  type HostOptions,
  OUT_OF_MEMORY,
  program,
  testHost,
  until,
} from "../support/index.js";
import { guardLog, killOf, letGuardLook, scrape, startAgent } from "./agent.js";

const twoGiB = { request: { memory: "2g" } };

async function guarded(options?: HostOptions) {
  const host = await testHost(options);
  const container = await Container.start(host, twoGiB);
  const agent = await startAgent(host);
  return { host, container, agent };
}

async function expectKilled(host: Host, client: Client) {
  const entry = await killOf(host, client.hostPid);
  expect(entry.action).toBe("kill");
  await expect(client.ask("sleep 60000")).rejects.toThrow(/no answer/);
  return entry;
}

/** Only the decoy's processes were acted on, and these clients still answer. */
async function expectSpared(host: Host, ...clients: Client[]) {
  const before = guardLog(host).length;
  const decoy = await Container.start(host, { ...twoGiB, gpus: [1] });
  await letGuardLook(host, decoy);
  const ids = guardLog(host).map(({ id }) => id);
  expect(ids.slice(before)).toEqual([decoy.id, decoy.id]);
  for (const client of clients) await client.must("pid");
}

function usageFile(host: Host) {
  const [key] = readdirSync(host.path("/run/gpuslice/slices"));
  return host.path(`/run/gpuslice/private/${key}/usage`);
}

function setCharge(file: string, slot: number, bytes: number) {
  const position = USAGE.slots + slot * SLOT.size + SLOT.gpus + SLOT_GPU.usedBytes;
  withFile(file, "r+", (fd) => writeSync(fd, BigUint64Array.of(BigInt(bytes)), 0, 8, position));
}

function privileged(spec) {
  const all = ["CAP_SYS_ADMIN", "CAP_SYS_CHROOT", "CAP_DAC_OVERRIDE"];
  spec.process.capabilities = { bounding: all, effective: all, permitted: all };
}

describeWith(CONTAINERS, "the guard stops", () => {
  test.each([false, true])("raw system calls, and says why (host PIDs: %s)", async (hostPids) => {
    const { host, container, agent } = await guarded({ hostPids });
    const neighbour = await (await Container.start(host, { request: { memory: "8g" } })).client();
    await neighbour.must("context", "alloc 7g");
    const [sibling, offender] = [await container.client(), await container.client()];
    await sibling.must("context", "alloc 900m");
    await offender.must("context", "alloc 4g raw");

    expect(await expectKilled(host, offender)).toMatchObject({
      id: container.id,
      gpu: host.gpu(0).uuid,
      limitBytes: 2 * GiB,
      offender: { heldBytes: 4 * GiB + CONTEXT_BYTES, chargedBytes: CONTEXT_BYTES },
    });
    expect(agent.said()).toMatch(/killed process \d+ "gpu-client": .* over its limit of 2 GiB/);
    expect(await scrape(host)).toMatch(/^gpuslice_slice_guard_actions_total{.*"kill"} 1$/m);
    await expectSpared(host, sibling, neighbour);
  });

  test("the evader, not the honest process that later filled what seemed free", async () => {
    const { host, container } = await guarded();
    const [honest, offender] = [await container.client(), await container.client()];
    await offender.must("context 0 graphics", "alloc 1g raw");
    await expectSpared(host, offender);
    await honest.must("context", "alloc 1400m");
    await expectKilled(host, offender);
    await expectSpared(host, honest);
  });

  test("as many processes as it takes", async () => {
    const { host, container } = await guarded();
    const offenders = [await container.client(), await container.client()];
    for (const offender of offenders) await offender.must("context");
    await Promise.all(offenders.map((offender) => offender.must("alloc 3g raw")));
    for (const offender of offenders) await expectKilled(host, offender);
  });

  test("a nested container that has shed the limiter", async () => {
    const host = await testHost();
    const container = await Container.start(host, { ...twoGiB, edit: privileged });
    await startAgent(host);
    const shed = 'busybox umount -l /etc/ld.so.preload /etc/.gpuslice; exec "$@"';
    const nest = ["busybox", "unshare", "-m", "-p", "-f", "busybox", "sh", "-c", shed, "sh"];
    const nested = await container.client({}, nest);
    await nested.must("context", "alloc 6g");
    expect(nested.pid).toBe(1);

    const { processes } = await host.driver.truth();
    const { pid } = processes.find(({ usedBytes }) => usedBytes > 6 * GiB)!;
    expect((await killOf(host, pid)).offender.chargedBytes).toBe(0);
    await until("the memory to be free", async () => (await host.driver.truth()).usedBytes === 0);
  });

  test("a process that wiped the usage file to get more", async () => {
    const { host, container } = await guarded();
    const [honest, offender] = [await container.client(), await container.client()];
    await honest.must("context", "alloc 900m");
    await offender.must("context");
    const file = usageFile(host);
    await expectSpared(host, honest, offender);
    for (const slot of [0, 1]) setCharge(file, slot, 0);
    await offender.must("alloc 600m");
    await expectKilled(host, offender);
    await expectSpared(host, honest);
  });

  test("an evader whose usage file is noise", async () => {
    const { host, container } = await guarded();
    const offender = await container.client();
    await offender.must("context", "alloc 1g raw");
    writeFileSync(usageFile(host), Buffer.alloc(1 << 20, 0xff), { flag: "r+" });
    await offender.must("alloc 4g raw");
    await expectKilled(host, offender);
  });

  test("an evader under `gpuslice run`, which has no cgroup or PID namespace", async () => {
    const host = await testHost();
    await startAgent(host);
    const run = [GPUSLICE, "run", "--gpus", host.gpu(0).uuid, "--memory", "2g", "--"];
    const offender = await host.client({}, run);
    await offender.must("context", "alloc 4g raw");
    expect(await expectKilled(host, offender)).toMatchObject({ engine: "run" });
  });

  test("an evader that was there before the agent, and over a limit since lowered", async () => {
    const host = await testHost();
    const container = await Container.start(host, { request: { memory: "8g" } });
    const offender = await container.client();
    await offender.must("context", "alloc 9g raw");
    await host.must([GPUSLICE, "update", container.id, "--memory", "2g"]);
    await startAgent(host);
    expect(await expectKilled(host, offender)).toMatchObject({ limitBytes: 8 * GiB });
  });

  test.each([
    ["once the slice has rested under it", false],
    ["though the history has touched the slice's record", true],
  ])("an evader at a lowered limit, %s", async (_, isTouched) => {
    const { host, container } = await guarded();
    const offender = await container.client();
    await offender.must("context");
    await host.must([GPUSLICE, "update", container.id, "--memory", "1g"]);
    await letGuardLook(host, await Container.start(host, { ...twoGiB, gpus: [1] }), 4);
    if (isTouched) await host.must(["sh", "-c", "touch /run/gpuslice/slices/*/record.json"]);
    await offender.must("alloc 1g raw");
    expect(await expectKilled(host, offender)).toMatchObject({ limitBytes: GiB });
  });

  test("nobody if the policy is to warn, and warns once", async () => {
    const host = await testHost();
    host.write("/etc/gpuslice/config.json", '{"guard": "warn"}');
    const container = await Container.start(host, twoGiB);
    const agent = await startAgent(host);
    const offender = await container.client();
    await offender.must("context", "alloc 4g raw");
    expect(await killOf(host, offender.hostPid)).toMatchObject({ action: "warn" });
    expect(agent.said()).toContain(`would kill process ${offender.hostPid}`);
    await expectSpared(host, offender);
  });
});

describeWith([...CONTAINERS, program("python3")], "the guard never kills", () => {
  test("a slice that is exactly full, or a process outside any slice", async () => {
    const { host, container } = await guarded();
    const [full, outsider] = [await container.client(), await host.client()];
    await full.must("context", `alloc ${2 * GiB - CONTEXT_BYTES}`);
    await outsider.must(`context ${host.gpu(0).cudaIndex}`, "alloc 30g");
    await expectSpared(host, full, outsider);
  });

  test("an unsliced container that shares the slice's PID namespace", async () => {
    const { host, container } = await guarded();
    const sidecar = await Container.start(host, {
      edit: (spec) => {
        spec.linux.namespaces.find(({ type }) => type === "pid")!.path =
          `/proc/${container.pid}/ns/pid`;
      },
    });
    const client = await sidecar.client();
    await client.must("context", "alloc 30g");
    await expectSpared(host, client);
  });

  test("on the word of a usage file", async () => {
    const { host, container } = await guarded();
    const client = await container.client();
    await client.must("context");
    setCharge(usageFile(host), 0, 70 * GiB);
    expect((await client.ask("alloc 2m")).status).toBe(OUT_OF_MEMORY);
    await expectSpared(host, client);
  });

  test("because a limit was lowered, even through a restart of the agent", async () => {
    const host = await testHost();
    const container = await Container.start(host, { request: { memory: "8g" } });
    const agent = await startAgent(host);
    const client = await container.client();
    await client.must("context", "alloc 7g");
    await host.must([GPUSLICE, "update", container.id, "--memory", "1g"]);
    await letGuardLook(host, await Container.start(host, { ...twoGiB, gpus: [1] }), 4);
    agent.child.kill("SIGTERM");
    expect((await agent.ended).code).toBe(0);
    await startAgent(host);
    await expectSpared(host, client);
  });

  test("because a slice that had no limit was given one", async () => {
    const host = await testHost();
    const container = await Container.start(host, { request: { weight: "200" } });
    await startAgent(host);
    const client = await container.client();
    await client.must("context", "alloc 7g");
    await host.must([GPUSLICE, "update", container.id, "--memory", "1g"]);
    await expectSpared(host, client);
  });

  test("for memory taken under a limit that was raised and lowered while it did not look", async () => {
    const { host, container, agent } = await guarded();
    const client = await container.client();
    const resize = (to) => host.must([GPUSLICE, "update", container.id, "--memory", to]);
    await client.must("context");
    await resize("8g");
    await resize("2g");
    await letGuardLook(host, await Container.start(host, { ...twoGiB, gpus: [1] }), 4);
    agent.child.kill("SIGSTOP");
    await resize("8g");
    await client.must("alloc 6g");
    await resize("2g");
    agent.child.kill("SIGCONT");
    await expectSpared(host, client);
  });

  test.each([false, true])("for shared memory (counted twice: %s)", async (countImports) => {
    const host = await testHost({ countImports });
    const container = await Container.start(host, { request: { memory: "8g" } });
    await startAgent(host);
    const clients = [await container.client(), await container.client(), await container.client()];
    const [owner, ...importers] = clients;
    const { id } = await owner.must("context", "alloc 6g");
    const { client, handle } = await owner.must(`share ${id}`);
    for (const importer of importers) await importer.must("context", `dup ${client} ${handle}`);
    await expectSpared(host, ...clients);
  });

  test("the process that got the PID of a dead one, which the driver still lists", async () => {
    const { host, container, agent } = await guarded();
    const dead = await host.client({}, entering(container));
    await dead.must("context");
    await expectSpared(host, dead);
    agent.child.kill("SIGSTOP");
    await dead.must("alloc 30g raw", "fork");
    await dead.kill();
    const heir = await withPid(host, container, dead.hostPid);
    await heir.must("context");
    agent.child.kill("SIGCONT");
    await expectSpared(host, heir);
  });

  test("such a process even if the agent never saw the dead one", async () => {
    const host = await testHost();
    const container = await Container.start(host, twoGiB);
    const dead = await host.client();
    await dead.must(`context ${host.gpu(0).cudaIndex}`, "alloc 30g", "fork");
    await dead.kill();
    const heir = await withPid(host, container, dead.hostPid);
    await startAgent(host);
    await expectSpared(host, heir);
  });
});

/** Unlike the runtime's exec, this starts no session, which would keep its leader's PID taken. */
function entering(container: Container) {
  return ["nsenter", "--target", String(container.pid), "--mount", "--root"];
}

/** A client in the container whose host PID is `pid`, once that is free. */
async function withPid(host: Host, container: Container, pid: number) {
  const child = host.spawn([
    "python3",
    "-c",
    CLONE_WITH_PID,
    String(pid),
    ...entering(container),
    "gpu-client",
  ]);
  const client = await Client.over(child, () => pid);
  expect(client.pid).toBe(pid);
  return client;
}

/** Calls clone3(2), number 435, with set_tid until that PID is free. */
const CLONE_WITH_PID = `
import ctypes, os, signal, sys, time
wanted = ctypes.c_int(int(sys.argv[1]))
args = (ctypes.c_uint64 * 10)(0, 0, 0, 0, signal.SIGCHLD, 0, 0, 0, ctypes.addressof(wanted), 1)
while (made := ctypes.PyDLL(None).syscall(435, args, 80)) < 0: time.sleep(0.01)
os.wait() if made else os.execvp(sys.argv[2], sys.argv[2:])
`;
