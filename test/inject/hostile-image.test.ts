import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import * as fs from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import {
  bind,
  Container,
  CONTAINERS,
  describeWith,
  type Host,
  LIBRARIES,
  SIM,
  type Spec,
  testHost,
} from "../support/index.js";
import {
  compile,
  expectRefusal,
  expectTwoGib,
  startLimited,
  traces,
  TWO_GIB,
} from "../support/slice-checks.js";

/** A directory of the host's for links to point at, and a check that nothing has touched it. */
function bait(host: Host): [path: string, expectUntouched: () => Promise<void>] {
  const path = `${host.dir}/bait`;
  fs.mkdirSync(path);
  fs.writeFileSync(`${path}/file`, "/bait.so\n");
  return [
    path,
    async () => {
      expect(fs.readdirSync(path)).toEqual(["file"]);
      expect(await host.must(["cat", `${path}/file`])).toBe("/bait.so\n");
      expect(await host.must(["cat", "/proc/self/mountinfo"])).not.toContain(` ${path}`);
    },
  ];
}

function replaceWithLink(path: string, target: string): void {
  fs.rmSync(path, { recursive: true, force: true });
  fs.symlinkSync(target, path);
}

describeWith(CONTAINERS, "an image with something in the way", () => {
  test("is limited despite a link or a FIFO", async () => {
    const host = await testHost();
    const [path, expectUntouched] = bait(host);
    const plants: ((rootfs: string) => unknown)[] = [
      (rootfs) => replaceWithLink(`${rootfs}/etc/ld.so.preload`, `${path}/file`),
      (rootfs) => replaceWithLink(`${rootfs}/etc/ld.so.preload`, `${"../".repeat(20)}${path}/new`),
      (rootfs) => replaceWithLink(`${rootfs}/etc/ld.so.preload`, `/proc/1/root${path}/file`),
      (rootfs) => replaceWithLink(`${rootfs}/etc/ld.so.preload`, "ld.so.preload"),
      (rootfs) => replaceWithLink(`${rootfs}/etc/ld-nix.so.preload`, "/dev/zero"),
      (rootfs) => replaceWithLink(`${rootfs}${LIBRARIES}/libnvidia-ml.so.1`, `${path}/file`),
      (rootfs) => execFileSync("mkfifo", [`${rootfs}/etc/ld.so.preload`]),
      (rootfs) => {
        fs.mkdirSync(rootfs + path, { recursive: true });
        replaceWithLink(`${rootfs}/etc`, path);
      },
    ];
    for (const plant of plants) {
      await startLimited(host, { edit: (_, rootfs) => plant(rootfs) });
      await expectUntouched();
    }
  });

  test("is refused if that cannot be mounted on", async () => {
    const host = await testHost();
    const [path, expectUntouched] = bait(host);
    const plants: [(etc: string) => unknown, RegExp][] = [
      [(etc) => replaceWithLink(etc, path), /has no directory \/etc/],
      [(etc) => replaceWithLink(etc, "/"), /has no directory \/etc/],
      [(etc) => replaceWithLink(`${etc}/.gpuslice`, path), /\.gpuslice in the image is not a dir/],
      [(etc) => fs.mkdirSync(`${etc}/ld.so.preload`), /ld\.so\.preload in the image is a dir/],
      [(etc) => fs.writeFileSync(`${etc}/ld.so.preload`, " ".repeat(1e6)), /larger than 64 KiB/],
    ];
    for (const [plant, reason] of plants) {
      await expectRefusal(host, { edit: (_, rootfs) => plant(`${rootfs}/etc`) }, reason);
      await expectUntouched();
    }
  });

  test("cannot have a private file copied into its preload list", async () => {
    const edit = (_: Spec, rootfs: string) => {
      fs.writeFileSync(`${rootfs}/root/secret`, "secret", { mode: 0o600 });
      fs.symlinkSync("/root/secret", `${rootfs}/etc/ld.so.preload`);
    };
    const container = await startLimited(await testHost(), { edit });
    expect(await container.must(["cat", "/etc/ld.so.preload"])).not.toContain("secret");
  });

  test.each(["etc", "etc/.gpuslice", "etc/ld.so.preload"])(
    "cannot reach the host by swapping %s for a link meanwhile",
    async (name) => {
      const host = await testHost();
      const [path, expectUntouched] = bait(host);
      const container = new Container(host, { request: TWO_GIB, args: ["true"] });
      const { dir, rootfs, id } = container.bundle;
      fs.mkdirSync(`${rootfs}/etc/.gpuslice`);
      fs.writeFileSync(`${rootfs}/etc/ld.so.preload`, "");
      fs.symlinkSync(name.endsWith("preload") ? `${path}/file` : path, `${rootfs}/swap`);
      const loop = "for (;;) { renameat2(AT_FDCWD, v[1], AT_FDCWD, v[2], 2); usleep(50); }";
      const headers = ["fcntl.h", "stdio.h", "unistd.h"].flatMap((header) => ["-include", header]);
      compile(
        `int main(int c, char **v) { ${loop} }`,
        `${dir}/swapper`,
        "-D_GNU_SOURCE",
        ...headers,
      );
      const swapper = spawn(`${dir}/swapper`, [`${rootfs}/${name}`, `${rootfs}/swap`]);
      onTestFinished(async () => {
        swapper.kill();
        await once(swapper, "exit");
      });

      for (let round = 0; round < 12; round++) {
        await container.runtime("run", "--bundle", dir, id);
        await expectUntouched();
      }
      expect(await traces(host)).toEqual([]);
    },
  );
});

describeWith(CONTAINERS, "a volume", () => {
  test("at /etc gains no file, and its own can still be written", async () => {
    const host = await testHost();
    const [path, expectUntouched] = bait(host);
    const container = await startLimited(host, {
      edit: (spec) => spec.mounts.push(bind(path, "/etc")),
    });
    await expectUntouched();
    await container.must(["sh", "-c", "echo changed > /etc/file"]);
    expect(fs.readFileSync(`${path}/file`, "utf8")).toBe("changed\n");
    expect((await container.exec(["touch", "/etc/new"])).stderr).toMatch(/Read-only/);
  });

  test("as the preload file is read and not changed", async () => {
    const host = await testHost();
    const list = `${host.dir}/list`;
    fs.writeFileSync(list, "libm.so.6\n");
    const edit = (spec: Spec) => spec.mounts.push(bind(list, "/etc/ld.so.preload"));
    const container = await startLimited(host, { edit });
    expect(await container.must(["cat", "/etc/ld.so.preload"])).toMatch(/^libm\.so\.6\n.*gpuslice/);
    expect(await host.must(["cat", list])).toBe("libm.so.6\n");
  });

  test("that is shared sends no mount back to the host", async () => {
    const host = await testHost();
    const [path, expectUntouched] = bait(host);
    const share = (destination: string) => (spec: Spec) => {
      spec.linux.rootfsPropagation = "rshared";
      spec.mounts.push(bind(path, destination, "rshared"));
    };
    await host.must(["sh", "-c", `mount --bind ${host.dir} ${host.dir}`]);
    host.defer(() => host.run(["umount", "--lazy", host.dir]));
    await expectRefusal(host, { edit: share("/etc") }, /on a shared mount.*rprivate/);

    fs.copyFileSync(`${SIM}/libnvidia-ml.so.1`, `${path}/libnvidia-ml.so.1`);
    const container = await Container.start(host, {
      request: TWO_GIB,
      edit: share("/usr/local/nvidia/lib64"),
    });
    await expectTwoGib(await container.client());
    fs.rmSync(`${path}/libnvidia-ml.so.1`);
    await expectUntouched();
  });

  test("that is the host's whole root gains no file", async () => {
    const host = await testHost();
    const root = `${host.dir}/root`;
    fs.mkdirSync(root);
    await host.must(["sh", "-c", `mount --rbind / ${root} && mount --make-rprivate ${root}`]);
    host.defer(() => host.must(["umount", "--lazy", root]));
    await startLimited(host, { edit: (spec) => (spec.root.path = root) });
    expect(fs.readdirSync(host.path("/etc")).join()).not.toMatch(/\.gpuslice|ld-nix/);
  });
});
