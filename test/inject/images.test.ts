import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { machine } from "node:os";
import { expect, test } from "vitest";
import {
  addFile,
  bind,
  CACHE,
  Container,
  CONTAINERS,
  describeWith,
  GiB,
  LIBRARIES,
  program,
  ROOT,
  SIM,
  type Spec,
  suiteHost,
  testHost,
  withUserNamespace,
} from "../support/index.js";
import {
  compile,
  expectRefusal,
  expectTwoGib,
  injectIntoHook,
  startLimited,
  traces,
  TWO_GIB,
} from "../support/slice-checks.js";

const LOADER = "/lib64/ld-linux-x86-64.so.2";
const MUSL = "/lib/ld-musl-x86_64.so.1";
const OLD_GLIBC = `${CACHE}/glibc-2.17/x86_64-conda-linux-gnu/sysroot/lib64`;
const X86 = [...CONTAINERS, machine() === "x86_64" ? undefined : "x86-64"];
const MEMINFO = ["gpu-client", "context", "meminfo"];
const TOTAL = new RegExp(`"total": ?${2 * GiB}\\b`);

describeWith(X86, "images", () => {
  const host = suiteHost();

  test("keep their own preloads, ahead of the limiter", async () => {
    const edit = (_: Spec, rootfs: string) => {
      addFile(rootfs, `${LIBRARIES}/libm.so.6`, "/opt/own.so");
      fs.writeFileSync(`${rootfs}/etc/ld.so.preload`, "/opt/own.so # no newline follows");
    };
    const container = await startLimited(host(), { edit });
    expect(await container.must(["cat", "/etc/ld.so.preload"])).toBe(
      "/opt/own.so\n/etc/.gpuslice/lib/$PLATFORM/libgpuslice.so\n",
    );
  });

  test("run clean afterwards, without gpuslice", async () => {
    const sliced = await startLimited(host());
    await sliced.remove();
    const edit = (spec: Spec) => (spec.root.path = sliced.bundle.rootfs);
    const result = await Container.run(host(), { hooks: false, args: MEMINFO, edit });
    expect(result).toMatchObject({ code: 0, stderr: "" });
    expect(result.stdout).toContain(String(host().gpu().usableBytes));
  });

  test("may be read-only, with no /etc, /tmp or shell, and mixed users", async () => {
    const edit = (spec: Spec, rootfs: string) => {
      spec.root.readonly = true;
      spec.process.user = { uid: 1000, gid: 1000 };
      for (const path of ["etc", "tmp", "bin/sh"])
        fs.rmSync(`${rootfs}/${path}`, { recursive: true });
    };
    const container = await startLimited(host(), { edit });
    await expectTwoGib(await container.client({ user: "2000" }));
  });

  test("may bring their own libcuda", async () => {
    const edit = (_: Spec, rootfs: string) =>
      addFile(rootfs, `${SIM}/libcuda.so.1`, "/compat/libcuda.so.1");
    await startLimited(host(), { env: { LD_LIBRARY_PATH: "/compat" }, edit });
  });

  test("may have setuid programs", async () => {
    const edit = (_: Spec, rootfs: string) => fs.chmodSync(`${rootfs}/usr/bin/gpu-client`, 0o4755);
    const container = await Container.start(host(), { request: TWO_GIB, edit });
    await expectTwoGib(await container.client({ user: "1000" }));
  });

  test("may have a loader that reads Nix's preload file", async () => {
    const edit = (_: Spec, rootfs: string) => {
      // A fake of Nix's loader. That name is too long to patch in, so a link leads to it.
      const code = fs.readFileSync(LOADER, "latin1");
      const patched = code.replaceAll("/etc/ld.so.preload\0", "/etc/nix.preload\0\0\0");
      fs.writeFileSync(rootfs + LOADER, `${patched}/etc/ld-nix.so.preload\0`, "latin1");
      fs.symlinkSync("ld-nix.so.preload", `${rootfs}/etc/nix.preload`);
    };
    await startLimited(host(), { edit });
  });

  test("with no loader are refused", async () => {
    const edit = (_: Spec, rootfs: string) => fs.rmSync(rootfs + LOADER);
    await expectRefusal(host(), { edit }, /has no dynamic loader.*use an image based on glibc/);
  });

  test("with a glibc before 2.17 are refused", async () => {
    const edit = (_: Spec, rootfs: string) => {
      fs.renameSync(rootfs + LOADER, `${rootfs}/lib64/ld-2.12.so`);
      fs.symlinkSync("ld-2.12.so", rootfs + LOADER);
    };
    await expectRefusal(host(), { edit }, /glibc 2\.12 is too old/);
  });

  describeWith([program(MUSL)], "with musl", () => {
    test("are refused", async () => {
      const edit = (_: Spec, rootfs: string) => {
        fs.rmSync(rootfs + LOADER);
        addFile(rootfs, MUSL);
      };
      await expectRefusal(host(), { edit }, /\(musl\) ignores \/etc\/ld\.so\.preload/);
    });

    test("beside glibc go by their first command", async () => {
      const edit = (_: Spec, rootfs: string) => {
        addFile(rootfs, MUSL);
        compile("int main(){}", `${rootfs}/bin/ash2`, `-Wl,--dynamic-linker=${MUSL}`);
        fs.writeFileSync(`${rootfs}/bin/entry`, "#! /bin/ash2 -e\n", { mode: 0o755 });
      };
      await expectRefusal(host(), { edit, args: ["entry"] }, /musl/);
      await startLimited(host(), { edit });
    });
  });

  describeWith([program(`${OLD_GLIBC}/libc-2.17.so`)], "with glibc 2.17", () => {
    test("are limited, setuid programs too", async () => {
      const edit = (_: Spec, rootfs: string) => {
        const names = ["libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1"];
        for (const name of [...names, "ld-linux-x86-64.so.2"])
          addFile(rootfs, `${OLD_GLIBC}/${name}`, `/lib64/${name}`);
        for (const name of ["libcuda.so.1", "libnvidia-ml.so.1"])
          fs.symlinkSync(`${LIBRARIES}/${name}`, `${rootfs}/lib64/${name}`);
        fs.chmodSync(`${rootfs}/usr/bin/gpu-client`, 0o4755);
      };
      const container = await startLimited(host(), { edit });
      await expectTwoGib(await container.client({ user: "1000" }));
      expect(await container.must(["nvidia-smi"])).toContain("2048");
    });
  });

  describeWith([program("/usr/lib32/libc.so.6")], "with 32-bit programs", () => {
    test("see no loader error", async () => {
      const edit = (_: Spec, rootfs: string) => {
        for (const file of ["/lib/ld-linux.so.2", "/usr/lib32/libc.so.6"]) addFile(rootfs, file);
        fs.chmodSync(`${rootfs}/usr/lib32/libc.so.6`, 0o755);
      };
      const container = await Container.start(host(), { request: TWO_GIB, edit });
      const result = await container.exec(["/usr/lib32/libc.so.6"]);
      expect(result).toMatchObject({ code: 0, stderr: "" });
      expect(result.stdout).toContain("GNU C Library");
    });
  });

  describeWith([program(`${LIBRARIES}/libasan.so.8`)], "with programs built with ASan", () => {
    test("are limited", async () => {
      const sources = fs
        .readdirSync(`${ROOT}/test/sim/user`)
        .filter((name) => /^(client.*|descriptors)\.c$/.test(name));
      const edit = (_: Spec, rootfs: string) => {
        const flags = ["-D_GNU_SOURCE", "-fsanitize=address", "-o", `${rootfs}/usr/bin/gpu-client`];
        execFileSync("cc", [...flags, ...sources], { cwd: `${ROOT}/test/sim/user` });
        for (const name of ["libasan.so.8", "libgcc_s.so.1"])
          addFile(rootfs, `${LIBRARIES}/${name}`);
      };
      const env = { ASAN_OPTIONS: "detect_leaks=0" };
      const result = await Container.run(host(), { request: TWO_GIB, args: MEMINFO, env, edit });
      expect(result).toMatchObject({ code: 0, stderr: "" });
      expect(result.stdout).toMatch(TOTAL);
    });
  });
});

describeWith([...CONTAINERS, program("strace")], "hosts", () => {
  const OLD_KERNEL = "openat2,open_tree,move_mount,fsopen,mount_setattr,pidfd_open:error=ENOSYS";

  test.each([
    ["a current kernel", "rshared", false],
    ["no openat2 and no new mount calls", "rshared", true],
    ["neither those nor mount propagation", "rprivate", true],
  ])("with %s and a noexec /run", async (_, mode, isOld) => {
    const host = await testHost();
    await host.must(["mount", `--make-${mode}`, "/"]);
    for (const path of ["/run", "/dev/shm"])
      await host.must(["mount", "-o", "remount,noexec", path]);
    for (const hasUserNamespace of [false, true]) {
      const edit = (spec: Spec, rootfs: string) => {
        if (isOld) injectIntoHook(spec, OLD_KERNEL);
        if (hasUserNamespace) withUserNamespace(spec, rootfs);
      };
      await (await startLimited(host, { edit })).remove();
    }
    expect(await traces(host)).toEqual([]);
  });

  test.each([false, true])(
    "with a read-only file system as the rootfs (old kernel: %s)",
    async (isOld) => {
      const host = await testHost();
      fs.writeFileSync(`${host.dir}/hosts`, "from the engine\n");
      const edit = (spec: Spec, rootfs: string) => {
        if (isOld) injectIntoHook(spec, OLD_KERNEL);
        fs.writeFileSync(`${rootfs}/etc/hosts`, "");
        fs.mkdirSync(`${rootfs}/etc/app`);
        fs.symlinkSync("../passwd", `${rootfs}/etc/app/users`);
        fs.symlinkSync("app/users", `${rootfs}/etc/users`);
        spec.mounts.push(bind(`${host.dir}/hosts`, "/etc/hosts"));
      };
      const container = new Container(host, { request: TWO_GIB, edit });
      const { dir, rootfs } = container.bundle;
      fs.mkdirSync(`${dir}/empty`);
      await host.must([
        "mount",
        "-t",
        "overlay",
        "image",
        "-o",
        `lowerdir=${rootfs}:${dir}/empty`,
        rootfs,
      ]);
      host.defer(() => host.run(["umount", "--lazy", rootfs]));
      await container.start();
      await expectTwoGib(await container.client());
      expect(await container.must(["cat", "/etc/hosts", "/etc/users"])).toMatch(
        /^from the engine\nroot:/,
      );
    },
  );
});
