import * as fs from "node:fs";
import { expect, test } from "vitest";
import {
  bind,
  Container,
  CONTAINERS,
  DEFAULT_SETTINGS,
  describeWith,
  gpuRule,
  type Hook,
  type Host,
  LIBRARIES,
  SIM,
  type Spec,
  testHost,
} from "../support/index.js";
import { expectRefusal, ps, startLimited, TWO_GIB } from "../support/slice-checks.js";

const NVML = `${LIBRARIES}/libnvidia-ml.so.${DEFAULT_SETTINGS.version}`;

/** Does to GPU 2 and to NVML what NVIDIA's hook does: bind mounts, then ldconfig. */
function fakeNvidiaHook(host: Host, rootfs: string): Hook {
  const path = "/usr/bin/nvidia-container-runtime-hook";
  const files = ["/dev/nvidiactl", "/dev/nvidia-uvm", `/dev/nvidia${host.gpu(2).minor}`, NVML];
  const script = `#!/bin/sh -e
    pid=$(sed 's/.*"pid":\\([0-9]*\\).*/\\1/')
    exec nsenter --target "$pid" --mount sh -ec '
      for file in ${files.join(" ")}; do touch ${rootfs}$file; mount --bind $file ${rootfs}$file; done
      /sbin/ldconfig -r ${rootfs} ${LIBRARIES}'`;
  host.write(path, script, 0o755);
  for (const file of [NVML, `${LIBRARIES}/libnvidia-ml.so.1`]) fs.rmSync(rootfs + file);
  return { path };
}

/** Only the virtual library loads the real one from the slice's directory. */
async function expectVirtualNvml(container: Container): Promise<void> {
  const client = await container.client();
  expect((await client.must("nvml-memory 0")).total).toBe(2 ** 31);
  expect(await container.must(["cat", `/proc/${client.pid}/maps`])).toContain(
    "libnvidia-ml-real.so",
  );
}

describeWith(CONTAINERS, "beside NVIDIA's hook", () => {
  test("a container is limited to the GPU that it adds", async () => {
    const host = await testHost();
    const edit = ({ hooks, linux }: Spec, rootfs: string) => {
      linux.resources = { devices: [gpuRule(host.gpu(2).minor)] }; // NVIDIA's hook does this too
      const theirs = fakeNvidiaHook(host, rootfs);
      hooks.prestart?.unshift(theirs);
    };
    const container = await startLimited(host, {
      gpus: [],
      env: { NVIDIA_VISIBLE_DEVICES: "2" },
      edit,
    });
    expect(await ps(host)).toMatchObject([{ gpus: [{ uuid: host.gpu(2).uuid }] }]);
    await expectVirtualNvml(container);
  });

  test("a request is refused, not ignored, if someone has put our hook first", async () => {
    const host = await testHost();
    const edit = ({ hooks }: Spec, rootfs: string) =>
      hooks.prestart?.push(fakeNvidiaHook(host, rootfs));
    await expectRefusal(
      host,
      { gpus: [], env: { NVIDIA_VISIBLE_DEVICES: "2" }, edit },
      /has no GPU/,
    );
  });

  test("the variable alone, as CUDA's images set it, gives no GPU", async () => {
    const host = await testHost();
    await Container.start(host, { request: TWO_GIB, env: { NVIDIA_VISIBLE_DEVICES: "all" } });
    expect((await ps(host))[0]?.gpus).toHaveLength(1);
  });

  test("NVML is covered in a volume of driver files, which stays as it was", async () => {
    const host = await testHost();
    const volume = `${host.dir}/driver`;
    fs.mkdirSync(volume);
    fs.copyFileSync(`${SIM}/libnvidia-ml.so.1`, `${volume}/libnvidia-ml.so.1`);
    const edit = (spec: Spec) => spec.mounts.push(bind(volume, "/opt/driver", "ro"));
    await expectVirtualNvml(
      await startLimited(host, { env: { LD_LIBRARY_PATH: "/opt/driver" }, edit }),
    );
    await host.must(["cmp", `${SIM}/libnvidia-ml.so.1`, `${volume}/libnvidia-ml.so.1`]);
  });
});
