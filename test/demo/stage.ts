/** Where a scene runs: on this machine's first GPU, or on a simulated host. */
import { spawnSync } from "node:child_process";
import { readdirSync, realpathSync } from "node:fs";
import { join } from "node:path";
import { type BundleOptions, bind } from "../support/bundle.js";
import { Container } from "../support/container.js";
import { Host, type HostOptions } from "../support/host.js";
import { Machine, makeScratchDir } from "../support/machine.js";
import { LIBRARIES, SIM, buildSim } from "../support/paths.js";

export type Stage<M extends Machine = Machine> = Readonly<{
  machine: M;
  isReal: boolean;
  options: BundleOptions;
}>;

function output(program: string, ...args: string[]): string | undefined {
  const { status, stdout } = spawnSync(program, args, { encoding: "utf8" });
  return status === 0 ? stdout.trim() : undefined;
}

function driverLibrary(name: string): string {
  const entries = output("ldconfig", "-p")?.split("\n") ?? [];
  const path = entries.find((entry) => entry.includes(`\t${name} (`))?.split(" => ")[1];
  if (!path) throw new Error(`ldconfig does not know ${name}; run it, or reinstall the driver`);
  return realpathSync(path);
}

/** Does by hand what NVIDIA's container toolkit would, so that the demo does not need it. */
function realStage(nvidiaSmi: string): Stage {
  buildSim();
  output(join(SIM, "gpu-client"), "device"); // libcuda makes /dev/nvidia-uvm on first use
  const gpus = readdirSync("/dev")
    .filter((name) => /^nvidia\d+$/.test(name))
    .map((name) => ({ minor: Number(name.slice("nvidia".length)) }));
  const mounts = [
    ...["libcuda.so.1", "libnvidia-ml.so.1"].map((name) =>
      bind(driverLibrary(name), join(LIBRARIES, name), "ro"),
    ),
    bind(nvidiaSmi, "/usr/bin/nvidia-smi", "ro"),
    { destination: "/sys", type: "sysfs", source: "sysfs", options: ["ro"] },
  ];
  const edit: BundleOptions["edit"] = (spec) => {
    spec.mounts.push(...mounts);
    spec.linux.resources = { devices: [{ allow: true, type: "c", access: "rw" }] };
  };
  const machine = new Machine(makeScratchDir(), gpus);
  return { machine, isReal: true, options: { driverFiles: false, edit } };
}

export async function simulatedStage(gpus: HostOptions["gpus"]): Promise<Stage<Host>> {
  const machine = await Host.start({ gpus });
  // The simulated host sees this machine's /etc, whose gpuslice configuration must not apply.
  await machine.must(["mount", "-t", "tmpfs", "-o", "X-mount.mkdir", "empty", "/etc/gpuslice"]);
  return { machine, isReal: false, options: {} };
}

export async function realStageIfAny(): Promise<Stage> {
  const nvidiaSmi = output("sh", "-c", "nvidia-smi -L >/dev/null && command -v nvidia-smi");
  return nvidiaSmi ? realStage(nvidiaSmi) : simulatedStage(1);
}

/** Its id names a cgroup, so the PID keeps it apart from that of another demo. */
export function startContainer(
  machine: Machine,
  name: string,
  options: BundleOptions,
): Promise<Container> {
  return Container.start(machine, { ...options, id: `${name}-${process.pid}` });
}
