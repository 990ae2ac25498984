import { expect, test } from "vitest";
import { Container, CONTAINERS, describeWith, GiB, type Host, testHost } from "../support/index.js";
import { configure, expectRefusal, ps, startLimited, STATE } from "./checks.js";

const DRIVER = "/proc/driver/nvidia";
const INTERRUPTS = "/sys/bus/pci/devices/0000:18:00.0/msi_irqs";
const NVML = "/usr/lib/*-linux-gnu/libnvidia-ml.so";
const NOTE = `${STATE}/private/gpus`;

const shell = (host: Host, script: string) => host.must(["sh", "-ec", script]);

/** With the files that the real driver has while it keeps a GPU running. */
async function runningHost(): Promise<Host> {
  const host = await testHost({ gpus: 1 });
  await shell(
    host,
    `mount -t tmpfs driver /proc/driver; mount -t tmpfs bus /sys/bus
     mkdir -p ${DRIVER}/gpus/0000:18:00.0 ${DRIVER}/capabilities/gpu0/mig ${INTERRUPTS}
     touch ${INTERRUPTS}/42`,
  );
  return host;
}

/** While the driver lets no new client in, only a hook that spares NVML can give a slice. */
async function sparesNvml(host: Host): Promise<boolean> {
  await host.driver.inject("newClient", { errno: 5 });
  const { code, stderr } = await Container.run(host, { request: { memory: "1g" }, args: ["true"] });
  await host.driver.heal();
  if (code !== 0) expect(stderr).toMatch(/the NVIDIA driver failed in nvmlInit/);
  return code === 0;
}

describeWith(CONTAINERS, "the hook's note of the GPUs", () => {
  test("spares later containers the start of NVML, and gives them the same slice", async () => {
    const host = await runningHost();
    expect(await sparesNvml(host)).toBe(false);
    await startLimited(host);
    expect(await sparesNvml(host)).toBe(true);
    await startLimited(host);
    const [first, second] = (await ps(host)).map(({ gpus }) => gpus[0]);
    expect(second).toMatchObject({ uuid: first?.uuid, index: 0, limitBytes: 2 * GiB });
  });

  test.each([
    ["a reset", `touch ${INTERRUPTS}/new; mv ${INTERRUPTS}/new ${INTERRUPTS}/42`],
    ["the GPU stopping", `rm ${INTERRUPTS}/42`],
    ["another GPU", `mkdir ${DRIVER}/gpus/0000:1f:00.0`],
    ["a MIG instance", `mkdir ${DRIVER}/capabilities/gpu0/mig/gi1`],
    ["a new library", `for each in ${NVML}.1; do mv $(realpath $each) $each; done`],
    ["a reboot", `sed -i '1s/"./"x/' ${NOTE}`],
    ["damage", `truncate --size=-9 ${NOTE}`],
  ])("is not believed after %s", async (_, change) => {
    const host = await runningHost();
    await startLimited(host);
    await shell(host, change);
    expect(await sparesNvml(host)).toBe(false);
    await startLimited(host);
  });

  test("is not believed under another nvmlLibrary", async () => {
    const host = await runningHost();
    await startLimited(host);
    configure(host, { nvmlLibrary: "/nowhere/libnvidia-ml.so.1" });
    await expectRefusal(host, {}, /cannot load the NVIDIA driver/);
  });

  test("is not kept of a GPU in MIG mode, which may leave it without a reset", async () => {
    const host = await runningHost();
    await host.driver.setMode(0, { mig: true });
    await expectRefusal(host, {}, /is in MIG mode/);
    await host.driver.setMode(0, { mig: false });
    await startLimited(host);
  });

  test("is not kept while NVML sees only some of the GPUs", async () => {
    const host = await runningHost();
    const hidden = INTERRUPTS.replace(":18:", ":1f:");
    await shell(host, `mkdir -p ${DRIVER}/gpus/0000:1f:00.0 ${hidden}; touch ${hidden}/43`);
    await startLimited(host);
    expect(await sparesNvml(host)).toBe(false);
  });
});
