// Checks the kernel, the driver, each GPU's MIG and compute modes, MPS and SELinux.
import { readFileSync } from "node:fs";
import { release } from "node:os";
import { tolerate } from "../base/errors.js";
import type { GpuMonitor } from "../gpu/monitor.js";
import { allPids, namesOf } from "../linux/processes.js";
import { checkSupported } from "../policy/gpus.js";
import { describeGpu } from "../policy/types.js";
import { fail, type Finding, ok, warn } from "./finding.js";

const OLDEST_KERNEL = "4.18";

export function checkKernel(version = release()): Finding[] {
  if (version.localeCompare(OLDEST_KERNEL, "en", { numeric: true }) >= 0) {
    return [ok("kernel", `Linux ${version}`)];
  }
  return [
    warn(
      "kernel",
      `Linux ${version} is older than gpuslice supports`,
      `upgrade to ${OLDEST_KERNEL} or later`,
    ),
  ];
}

export function checkDriver({ inventory }: GpuMonitor): Finding[] {
  const { driverVersion, gpus, failures } = inventory;
  checkSupported(inventory, []);
  const names = [...new Set(gpus.map(({ name }) => name))].map(
    (name) => `${gpus.filter((gpu) => gpu.name === name).length} x ${name}`,
  );
  const remedy = "see `nvidia-smi` and `dmesg`";
  return [
    gpus.length > 0
      ? ok("driver", `${driverVersion}, with ${names.join(", ")}`)
      : fail("driver", `${driverVersion} has no working GPU`, remedy),
    ...failures.map((failure) => warn("driver", failure, remedy)),
  ];
}

export function checkModes(monitor: GpuMonitor): Finding[] {
  const { inventory, readings } = monitor.report();
  const mig = inventory.gpus
    .filter(({ isMig }) => isMig)
    .map((gpu) => {
      const remedy = `use its MIG devices as they are, or run \`nvidia-smi -i ${gpu.index} -mig 0\``;
      return warn("MIG", `${describeGpu(gpu)} is in MIG mode, and cannot have slices`, remedy);
    });
  const unshared = readings
    .filter(({ gpu, computeMode }) => !gpu.isMig && computeMode !== "default")
    .map(({ gpu, computeMode: mode }) => {
      const problem = `${describeGpu(gpu)} is in ${mode} mode, so slices cannot share it`;
      return warn("compute mode", problem, `run \`nvidia-smi -i ${gpu.index} -c DEFAULT\``);
    });
  return [
    ...(mig.length > 0 ? mig : [ok("MIG", "off")]),
    ...(unshared.length > 0 ? unshared : [ok("compute mode", "shared")]),
  ];
}

export function checkMps(): Finding[] {
  // The kernel truncates names to 15 bytes, so this matches MPS's control daemon and its server.
  const pid = allPids().find((each) => namesOf(each)?.name === "nvidia-cuda-mps");
  if (pid === undefined) return [ok("MPS", "not running")];
  return [
    warn(
      "MPS",
      `it is running (process ${pid}), and caps and weights do not apply to its clients' work`,
      "keep its pipe directory out of slices, or run `echo quit | nvidia-cuda-mps-control`",
    ),
  ];
}

export function checkSelinux(): Finding[] {
  const read = (): string => readFileSync("/sys/fs/selinux/enforce", "utf8").trim();
  const enforce = tolerate(["ENOENT", "EACCES"], read);
  if (enforce !== "1") return [ok("SELinux", enforce === undefined ? "off" : "permissive")];
  return [
    warn(
      "SELinux",
      "it is enforcing, and a container that the policy keeps from loading the limiter runs unlimited",
      "check that nvidia-smi in a sliced container shows the slice; `ausearch -m avc` lists denials",
    ),
  ];
}
