// Puts this very process in a slice, for the command that will replace it.
import { existsSync } from "node:fs";
import type { Config } from "../../policy/config.js";
import { attachSlice } from "../../inject/attach.js";
import { limiterEntry, SLICE_DIR } from "../../inject/layout.js";
import { checkLoader } from "../../inject/loader.js";
import { makePrivateSlice } from "../../inject/private-slice.js";
import { withRootfs } from "../../inject/rootfs.js";
import { SliceError } from "../../base/errors.js";
import {
  checkSupported,
  type Inventory,
  libraryDirsOf,
  readInventory,
  selectGpus,
} from "../../gpu/inventory.js";
import { unshareMounts } from "../../linux/namespaces.js";
import { canMount } from "../../linux/privileges.js";
import { identify, namespaceOf, type ProcessId, readProcFile } from "../../linux/processes.js";
import { checkAdmission } from "../../policy/admission.js";
import { planGrants } from "../../policy/grants.js";
import { planSchedule } from "../../policy/schedule.js";
import type { Gpu } from "../../policy/types.js";
import type { Request } from "../../policy/request/request.js";
import { encodeLimits } from "../../store/limits-file.js";
import { hostPaths } from "../../store/paths.js";
import { listSlices } from "../../store/records.js";
import { admitSlice, type Application, newKey } from "../../slices/lifecycle.js";

export type Launch = Readonly<{
  request: Request;
  /** Indexes or UUIDs, with commas between. */
  gpus: string | undefined;
  name: string;
  command: string;
}>;

/** Gives true if the slice is the host's, and false if it is only the user's own. */
export function enterSlice(config: Config, launch: Launch): boolean {
  const self = identify(process.pid);
  if (!self) throw new SliceError("HOST_FAULT", "/proc is not this process's", "mount it");
  refuseNesting();
  const inventory = readInventory(config.nvmlLibrary);
  const gpus = chooseGpus(inventory, launch.gpus);
  const application: Application = {
    owner: {
      engine: "run",
      id: `run-${self.pid}`,
      scope: String(self.startTicks),
      name: launch.name,
      holders: [self],
    },
    request: launch.request,
    gpus,
    hostGpus: inventory.gpus.filter(({ isMig }) => !isMig),
  };
  const isPrivileged = canMount();
  if (isPrivileged) enterHostSlice(config, application, inventory, launch.command);
  else enterPrivateSlice(config, application, self);
  return isPrivileged;
}

function refuseNesting(): void {
  const isLimited = readProcFile(process.pid, "maps")?.includes("/libgpuslice.so");
  if (!isLimited && !existsSync(`${SLICE_DIR}/limits`)) return;
  const problem = "this already runs in a slice, and slices do not nest";
  throw new SliceError("BAD_USAGE", problem, "run the command by itself to share this one");
}

/** CUDA is then told the same, since the limiter refuses memory on any other GPU. */
function chooseGpus(inventory: Inventory, option: string | undefined): Gpu[] {
  const list = option ?? process.env.CUDA_VISIBLE_DEVICES ?? "all";
  const names = list.split(",").map((name) => name.trim());
  if (inventory.gpus.length === 0 || list.trim() === "") {
    const problem = ["the command would have no GPU", ...inventory.failures].join(", ");
    throw new SliceError("NO_GPU", problem, "name one with --gpus; `nvidia-smi -L` lists them");
  }
  const gpus = selectGpus(inventory, names);
  checkSupported(inventory, gpus);
  if (!names.includes("all")) {
    process.env.CUDA_VISIBLE_DEVICES = names.join(",");
    // Left to itself, CUDA does not number GPUs as nvidia-smi does.
    if (names.some((name) => /^\d+$/.test(name))) process.env.CUDA_DEVICE_ORDER = "PCI_BUS_ID";
  } else {
    delete process.env.CUDA_VISIBLE_DEVICES;
  }
  return gpus;
}

function enterHostSlice(
  config: Config,
  application: Application,
  inventory: Inventory,
  command: string,
): void {
  const program = { command, searchPath: process.env.PATH ?? "", directory: process.cwd() };
  withRootfs(process.pid, "/", (rootfs) => checkLoader(rootfs, program));
  const slice = admitSlice(config, application);
  unshareMounts();
  const libraryDirs = libraryDirsOf(inventory);
  attachSlice(config.stateDir, slice, { pid: process.pid, libraryDirs });
  // The namespace exists only now. It keeps the slice for children that outlive the command.
  const owner = { ...application.owner, heldByMountNamespace: namespaceOf(process.pid, "mnt") };
  admitSlice(config, { ...application, owner });
}

/** It has to fit beside the host's slices, but cannot be entered among them. */
function enterPrivateSlice(config: Config, application: Application, self: ProcessId): void {
  const { owner, request, gpus, hostGpus } = application;
  const others = listSlices(config.stateDir);
  const wanted = planGrants(request, gpus, config);
  checkAdmission({ wanted, others, hostGpus, policy: config });
  const { chargeManagedMemory } = config;
  const slice = { key: newKey(others), name: owner.name, gpus: wanted, chargeManagedMemory };
  const limits = encodeLimits(slice, planSchedule([...others, slice]).at(-1) ?? []);
  const directory = makePrivateSlice(self, limits, hostPaths(config.stateDir).census);
  process.env.LD_PRELOAD = `${process.env.LD_PRELOAD ?? ""} ${limiterEntry(directory)}`.trim();
}
