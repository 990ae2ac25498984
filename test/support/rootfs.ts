/** A small root file system: busybox, the host's glibc, and the fakes of NVIDIA's files. */
import { execFileSync } from "node:child_process";
import { chmodSync, copyFileSync, mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { machine } from "node:os";
import { dirname, join } from "node:path";
import { DEFAULT_SETTINGS } from "./driver.js";
import { LIBRARIES, SIM, buildSim } from "./paths.js";

const LOADER =
  machine() === "x86_64" ? "/lib64/ld-linux-x86-64.so.2" : "/lib/ld-linux-aarch64.so.1";
const GLIBC = ["libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1"];

/** Copies a file into a rootfs, following links. */
export function addFile(rootfs: string, source: string, target = source): void {
  mkdirSync(dirname(join(rootfs, target)), { recursive: true });
  copyFileSync(source, join(rootfs, target));
}

/**
 * Fills a new directory, which suits a bundle or `tar | docker import`. Without `driverFiles` it
 * lacks libcuda, libnvidia-ml and nvidia-smi, for a test that mounts them as NVIDIA's toolkit does.
 */
export function makeRootfs(rootfs: string, { driverFiles = true } = {}): string {
  buildSim();
  for (const directory of ["usr/bin", "usr/lib", "dev", "etc", "proc", "sys", "tmp", "root"])
    mkdirSync(join(rootfs, directory), { recursive: true });
  chmodSync(join(rootfs, "tmp"), 0o1777);
  symlinkSync("usr/bin", join(rootfs, "bin"));
  symlinkSync("usr/lib", join(rootfs, "lib"));
  writeFileSync(
    join(rootfs, "etc/passwd"),
    "root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/:/bin/sh\n",
  );
  writeFileSync(join(rootfs, "etc/group"), "root:x:0:\nuser:x:1000:\n");

  addFile(rootfs, "/bin/busybox");
  for (const applet of execFileSync("/bin/busybox", ["--list"], { encoding: "utf8" }).split("\n"))
    if (applet && applet !== "busybox") symlinkSync("busybox", join(rootfs, "bin", applet));
  for (const file of [LOADER, ...GLIBC.map((name) => join(LIBRARIES, name))]) addFile(rootfs, file);
  addFile(rootfs, join(SIM, "gpu-client"), "/usr/bin/gpu-client");
  if (!driverFiles) return rootfs;

  addFile(rootfs, join(SIM, "nvidia-smi"), "/usr/bin/nvidia-smi");
  for (const name of ["libcuda", "libnvidia-ml"]) {
    const versioned = `${name}.so.${DEFAULT_SETTINGS.version}`;
    addFile(rootfs, join(SIM, `${name}.so.1`), join(LIBRARIES, versioned));
    symlinkSync(versioned, join(rootfs, LIBRARIES, `${name}.so.1`));
  }
  return rootfs;
}
