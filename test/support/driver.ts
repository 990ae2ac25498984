/** The test's side of the simulated driver: its GPUs, injected faults, and its true figures. */
import { setTimeout as sleep } from "node:timers/promises";
import type { Dialogue } from "./processes.js";

export const MiB = 2 ** 20;
export const GiB = 2 ** 30;

/** The video memory that a compute context takes. */
export const CONTEXT_BYTES = 518 * MiB;
/** That of `context N small`. */
export const SMALL_CONTEXT_BYTES = 108 * MiB;
/** The part of either that is allocated before the context is complete. */
export const CONTEXT_SET_UP_BYTES = 104 * MiB;
/** The host memory that either pins. */
export const CONTEXT_PINNED_BYTES = 2 * MiB;

export type GpuModel = Readonly<{ name: string; totalBytes: number; usableBytes: number }>;

export const H100: GpuModel = {
  name: "NVIDIA H100 80GB HBM3",
  totalBytes: 81_559 * MiB,
  usableBytes: 81_079 * MiB,
};

/** With four GPUs or more, a GPU's index, minor number, device id and CUDA index all differ. */
export type Gpu = GpuModel &
  Readonly<{
    /** As nvidia-smi numbers it on the host: by PCI address. */
    index: number;
    /** Of /dev/nvidiaN. */
    minor: number;
    deviceId: number;
    /** As CUDA numbers it on the host. */
    cudaIndex: number;
    bus: number;
    uuid: string;
  }>;

export function makeGpus(models: readonly Partial<GpuModel>[]): Gpu[] {
  return models.map((model, index) => ({
    ...H100,
    ...model,
    index,
    minor: (index + 1) % models.length,
    deviceId: (index + 2) % models.length,
    cudaIndex: (index + 3) % models.length,
    bus: 0x18 + 7 * index,
    uuid: `GPU-${(0xa0 + index).toString(16)}1b2c3d-4e5f-6071-8293-a4b5c6d7e8f9`,
  }));
}

export type Settings = Readonly<{
  version: string;
  /** Process lists give host PIDs, of every namespace, as some builds of the driver do. */
  hostPids: boolean;
  /** A process's figure includes what it imported, so shared memory is listed twice. */
  countImports: boolean;
  /** A channel needs a resume for each pause, as with release 580. Otherwise one resume is enough. */
  countPauses: boolean;
  /** A GPU's peak leaves out what only exiting processes still hold. */
  awaitExits: boolean;
  /** Accept calls that are longer than today's, as a future release might. */
  longerCalls: boolean;
  /** Shorter time slices are refused. */
  minTimesliceUs: number;
  /** Print each call on stderr. */
  trace: boolean;
}>;

export const DEFAULT_SETTINGS: Settings = {
  version: "580.178.04",
  hostPids: false,
  countImports: false,
  countPauses: true,
  awaitExits: false,
  longerCalls: false,
  minTimesliceUs: 0,
  trace: false,
};

/** Calls that a fault can single out: an escape, and its class, command or function (0: any). */
export const CALLS = {
  newClient: [0x2b, 0x41],
  videoMemory: [0x2b, 0x40],
  heap: [0x4a, 0],
  free: [0x29, 0],
  dup: [0x34, 0],
  mappingAddress: [0x5e, 0],
  uuidOfGpu: [0x2a, 0x275],
  import: [0x2a, 0x3d0c],
  processList: [0x2a, 0x2080018d],
  memoryInfo: [0x2a, 0x20801303],
  pause: [0x2a, 0x2080110b],
  switchCounts: [0x2a, 0x20801215],
  utilization: [0x2a, 0x20802096],
  setTimeslice: [0x2a, 0xa06c0103],
  channelState: [0x2a, 0xb06f010f],
  uvmInitialize: [0x30000001, 0],
  cardInfo: [200, 0],
  openGpu: [0x101, 0],
  registerDescriptor: [201, 0],
  pin: [0x27, 0x71],
  share: [0x35, 0],
  mapForCpu: [0x4e, 0],
  newGroup: [0x2b, 0xa06c],
  newChannel: [0x2b, 0xc86f],
  newCopyObject: [0x2b, 0xc8b5],
  submitToken: [0x2a, 0xc36f0108],
  schedule: [0x2a, 0xa06c0101],
  registerBlock: [0x2a, 0x503c0104],
  registerChannel: [27, 0],
  unregisterChannel: [28, 0],
  newRange: [73, 0],
  freeRange: [34, 0],
  /** At a GPU address where nothing is mapped. */
  map: [33, 1],
  /** Over a mapping. A status leaves a hole there. */
  remap: [33, 2],
  /** Not calls, but copies on the limiter's channel. A status or an errno breaks the channel. */
  copy: [0x100, 0],
  copyToHost: [0x100, 1],
  copyToGpu: [0x100, 2],
} as const;

export const STATUS = { noMemory: 0x51, notSupported: 0x56, generic: 0xffff } as const;

export type Call = keyof typeof CALLS | readonly [escape: number, selector: number];

/**
 * The driver's status; or a failed ioctl; or a wait until `heal`, before or after the work; or one
 * wrong byte in a copy.
 */
export type Effect =
  { status: number } | { errno: number } | { stall: "before" | "after" } | { corrupt: true };

export type ProcessTruth = Readonly<{
  pid: number;
  /** In its own PID namespace. */
  innerPid: number;
  pidNamespace: number;
  /** Whether the driver still has its objects. */
  attached: boolean;
  hmm: boolean;
  /** What it allocated and still exists, whoever holds it. */
  usedBytes: number;
  peakBytes: number;
  importedBytes: number;
  /** All that it has mapped of the UVM device, with 2 MiB a context. No part of any usedBytes. */
  managedBytes: number;
  /** The part of its managed memory that is on a GPU, now and at most. */
  residentBytes: number;
  peakResidentBytes: number;
  /** Its own pages that it has pinned for this GPU. */
  pinnedBytes: number;
  /** By the limiter's channel, so far. */
  copiedToHostBytes: number;
  copiedToGpuBytes: number;
  /** A compute context has 20. */
  channels: number;
  pausedChannels: number;
  /** Accesses to unmapped GPU addresses, and malformed work. Each is explained on stderr. */
  gpuFaults: number;
  /** Blocks that are registered for GPUDirect. */
  registeredBlocks: number;
  /** Ranges of GPU addresses, over all GPUs. */
  addressRanges: number;
  busyNs: number;
  pausedNs: number;
  pauses: number;
  groups: readonly Readonly<{ timesliceUs: number; paused: boolean }>[];
}>;

export type GpuTruth = Readonly<{
  usedBytes: number;
  peakBytes: number;
  /** Less than usable minus used, by 8 MiB for each context. */
  freeBytes: number;
  busyNs: number;
  clockMs: number;
  /** All that ever had memory on it. */
  processes: readonly ProcessTruth[];
}>;

type Truth = Readonly<{ stalledCalls: number; faultsHit: number; gpus: readonly GpuTruth[] }>;

/** In the order that the driver reads them. */
const NUMERIC = [
  "hostPids",
  "countImports",
  "countPauses",
  "awaitExits",
  "longerCalls",
  "minTimesliceUs",
  "trace",
] as const;
const COMPUTE_RULES = { default: 0, prohibited: 2, exclusive: 3 } as const;
const FOREVER = 2 ** 32 - 1;

export class Driver {
  private settings = DEFAULT_SETTINGS;

  constructor(private readonly console: Dialogue) {}

  private async send(...words: (string | number)[]): Promise<void> {
    const line = words.join(" ");
    if (!(await this.console.ask(line))) throw new Error(`the simulated driver refused "${line}"`);
  }

  async addGpu(gpu: Gpu): Promise<void> {
    const numbers = [gpu.bus << 8, gpu.deviceId, gpu.minor, gpu.bus, gpu.cudaIndex];
    await this.send("gpu", gpu.uuid, ...numbers, gpu.totalBytes, gpu.usableBytes, gpu.name);
  }

  async set(changes: Partial<Settings>): Promise<void> {
    this.settings = { ...this.settings, ...changes };
    await this.send(
      "set",
      this.settings.version,
      ...NUMERIC.map((key) => Number(this.settings[key])),
    );
  }

  async setMode(
    gpu: number,
    mode: { mig?: boolean; compute?: keyof typeof COMPUTE_RULES },
  ): Promise<void> {
    await this.send("mode", gpu, mode.mig ? 1 : 0, COMPUTE_RULES[mode.compute ?? "default"]);
  }

  /**
   * Lets `skip` such calls pass, then applies the effect to `times` of them (all by default). With
   * a host `pid`, only that process's calls count.
   */
  async inject(
    call: Call,
    effect: Effect,
    { skip = 0, times = FOREVER, pid = 0 } = {},
  ): Promise<void> {
    const which = typeof call === "string" ? CALLS[call] : call;
    const how =
      "status" in effect
        ? [1, effect.status]
        : "errno" in effect
          ? [2, effect.errno]
          : "stall" in effect
            ? [effect.stall === "before" ? 3 : 4, 0]
            : [5, 0];
    await this.send("fault", ...which, skip, times, ...how, pid);
  }

  /** Lets stalled calls go on, and keeps the injected faults. */
  async release(): Promise<void> {
    await this.send("release");
  }

  /** Clears the injected faults, and lets stalled calls go on. */
  async heal(): Promise<void> {
    await this.send("heal");
  }

  private async everything(): Promise<Truth> {
    return (await this.console.ask("truth")) as Truth;
  }

  async stalledCalls(): Promise<number> {
    return (await this.everything()).stalledCalls;
  }

  /** How often an injected fault has applied, since the host started. */
  async faultsHit(): Promise<number> {
    return (await this.everything()).faultsHit;
  }

  /** The driver's own figures for a GPU, by its index on the host. */
  async truth(gpu = 0): Promise<GpuTruth> {
    const found = (await this.everything()).gpus[gpu];
    if (!found) throw new Error(`the host has no GPU ${gpu}`);
    return found;
  }

  /** Those of all GPUs at one moment, without the processes that have gone and left nothing. */
  async present(): Promise<Truth> {
    return (await this.console.ask("truth present")) as Truth;
  }

  /** The fraction of a GPU's time that each set of host PIDs gets over the next `ms`. */
  async shares(sets: readonly (readonly number[])[], ms: number, gpu = 0): Promise<number[]> {
    const before = await this.truth(gpu);
    await sleep(ms);
    const after = await this.truth(gpu);
    const busyMs = ({ processes }: GpuTruth, pids: readonly number[]): number =>
      processes.reduce((sum, { pid, busyNs }) => sum + (pids.includes(pid) ? busyNs / 1e6 : 0), 0);
    return sets.map(
      (pids) => (busyMs(after, pids) - busyMs(before, pids)) / (after.clockMs - before.clockMs),
    );
  }

  /** Its figures for one process, by its host PID. */
  async process(pid: number, gpu = 0): Promise<ProcessTruth> {
    const found = (await this.truth(gpu)).processes.find((process) => process.pid === pid);
    if (!found) throw new Error(`process ${pid} never had memory on GPU ${gpu}`);
    return found;
  }
}
