// The agent's Prometheus metrics. Everything except the guard's counters is read anew for each
// scrape.
import { Registry } from "prom-client";
import { version } from "../../package.json";
import { escapeControls } from "../base/text.js";
import { DriverStalled } from "../gpu/nvml.js";
import type { DriverReport } from "../gpu/report.js";
import type { DriverSession } from "../gpu/session.js";
import { priorityOf } from "../policy/priority.js";
import { queueOf } from "../policy/queue.js";
import { allowanceOn, isActive } from "../policy/types.js";
import { type GpuOverview, overviewOf } from "../slices/overview.js";
import { listSlices } from "../store/listing.js";
import type { Slice, StoredGrant } from "../store/records.js";
import { type GpuSwapUsage, readSwapUsage } from "../store/swap-usage.js";
import { type GpuUsage, readUsage } from "../store/usage-file.js";
import type { Action } from "./guard.js";
import type { LiveConfig } from "./live-config.js";
import { add, type Family, type Labels, sliceLabelsOf } from "./metric-families.js";
import { addSwapMetrics, type SliceReading } from "./swap-metrics.js";

export const CONTENT_TYPE = Registry.PROMETHEUS_CONTENT_TYPE;

/** A scrape waits this long for the driver, and then goes on without the GPUs' figures. */
export const DRIVER_PATIENCE_MS = 3000;

type SliceOnGpu = Readonly<{
  labels: Labels;
  grant: StoredGrant;
  use: GpuUsage | undefined;
  fault: string | null | undefined;
  allowanceBytes: number | undefined;
  swap: GpuSwapUsage | undefined;
}>;

const ratio = (percent: number | null | undefined): number | null =>
  typeof percent === "number" ? percent / 100 : null;

const GPU_FAMILIES: readonly Family<GpuOverview>[] = [
  ["slices", "Slices on the GPU", (gpu) => gpu.sliceCount],
  ["memory_usable_bytes", "Memory that the driver can give out", (gpu) => gpu.usableBytes],
  ["memory_capacity_bytes", "Memory that slices may reserve", (gpu) => gpu.capacityBytes],
  [
    "memory_reserved_bytes",
    "Sum of the limits of slices that do not swap",
    (gpu) => gpu.reservedBytes,
  ],
  ["memory_available_bytes", "Memory that a new slice can have", (gpu) => gpu.availableBytes],
  ["memory_used_bytes", "Memory in use, as the driver reports it", (gpu) => gpu.usedBytes],
  ["memory_outside_bytes", "Memory of processes in no slice", (gpu) => gpu.outsideBytes],
  ["swap_limit_bytes", "Sum of the swapping slices' limits", (gpu) => gpu.swap?.limitBytes],
  ["compute_reserved_ratio", "Sum of the slices' caps", (gpu) => ratio(gpu.reservedPercent)],
  [
    "utilization_ratio",
    "Share of time that the GPU is busy",
    (gpu) => ratio(gpu.utilizationPercent),
  ],
];

const SLICE_FAMILIES: readonly Family<SliceOnGpu>[] = [
  ["memory_limit_bytes", "Memory limit, if any", ({ grant }) => grant.memoryBytes],
  ["memory_used_bytes", "Memory charged to the slice", ({ use }) => use?.usedBytes],
  ["memory_peak_bytes", "Most memory ever charged", ({ use }) => use?.peakBytes],
  ["memory_allowance_bytes", "Swap: memory that may be on the GPU", (one) => one.allowanceBytes],
  ["memory_resident_bytes", "Swap: memory on the GPU", ({ swap }) => swap?.residentBytes],
  ["memory_unmovable_bytes", "Swap: memory that must stay", ({ swap }) => swap?.unmovableBytes],
  ["memory_swapped_bytes", "Swap: memory in host RAM", ({ swap }) => swap?.swappedBytes],
  ["refusals_total", "Allocations that were refused", ({ use }) => use?.refusals],
  ["compute_cap_ratio", "Compute cap, if any", ({ grant }) => ratio(grant.computePercent)],
  ["weight", "Share under contention", ({ grant }) => grant.weight],
  ["utilization_ratio", "Share of GPU time in use", ({ use }) => ratio(use?.utilizationPercent)],
  ["busy_seconds_total", "GPU time used", ({ use }) => use?.busySeconds],
  ["throttled_seconds_total", "Time paused by the cap", ({ use }) => use?.throttledSeconds],
  ["yielded_seconds_total", "Time paused for a higher priority", ({ use }) => use?.yieldedSeconds],
  ["faulty", "1 if the limiter reports a fault or cannot be read", (one) => +(one.fault !== null)],
];

export class Metrics {
  readonly #live: LiveConfig;
  readonly #driver: DriverSession;
  /** Counts by "KEY UUID ACTION", where KEY is a slice's key, or empty for the GPU's total. */
  readonly #actions = new Map<string, number>();
  #failures = 0;

  constructor(live: LiveConfig, driver: DriverSession) {
    this.#live = live;
    this.#driver = driver;
  }

  countAction({ action, slice, gpu }: Action): void {
    for (const scope of ["", slice.key]) {
      const key = `${scope} ${gpu.uuid} ${action}`;
      this.#actions.set(key, (this.#actions.get(key) ?? 0) + 1);
    }
  }

  countFailure(): void {
    this.#failures++;
  }

  async scrape(): Promise<string> {
    const { report, isStalled } = await this.#askDriver();
    const { stateDir } = this.#live.current;
    const slices = listSlices(stateDir);
    const gpus = report ? overviewOf(this.#live.current, report, slices).gpus : [];
    const gpuSeries = gpus.map((gpu) => ({ ...gpu, labels: labelsOf(gpu) }));
    const sliceReadings = slices.filter(isActive).map((slice) => ({
      slice,
      usage: readUsage(stateDir, slice),
      swap: readSwapUsage(stateDir, slice),
    }));
    const sliceSeries = sliceReadings.flatMap(seriesOf);

    const registry = new Registry();
    const { readings = [], failures = [], inventory } = this.#driver.latest ?? {};
    const unreadable = readings.length + failures.length - gpus.length;
    const driver = inventory?.driverVersion ?? "";
    const info = { labels: { version, driver, guard: this.#live.current.guard } };
    add(registry, "", [["agent_info", "Versions, and the guard's policy", () => 1]], [info]);
    const health: Family<unknown>[] = [
      [
        "driver_up",
        "1 if the driver answers, and at least one GPU works",
        () => +(gpus.length > 0),
      ],
      ["driver_stalled", "1 if a call to the driver does not return", () => +isStalled],
      ["unreadable_gpus", "GPUs for which the driver gives no figures", () => unreadable],
      ["waiting_slices", "Slices in the queue", () => queueOf(slices, Date.now()).length],
      ["guard_failures_total", "Checks that the guard could not finish", () => this.#failures],
    ];
    add(registry, "", health, [{ labels: {} }]);
    add(registry, "gpu_", GPU_FAMILIES, gpuSeries);
    add(
      registry,
      "slice_",
      [["info", "The slice's user, state and priority", () => 1]],
      slices.map(infoOf),
    );
    add(registry, "slice_", SLICE_FAMILIES, sliceSeries);
    addSwapMetrics(registry, sliceReadings);
    // A slice may end with the process that was killed, so its GPU keeps a count too.
    this.#addActions(registry, "gpu_", gpuSeries);
    this.#addActions(registry, "slice_", sliceSeries);
    return registry.metrics();
  }

  async #askDriver(): Promise<{ report?: DriverReport; isStalled: boolean }> {
    try {
      return { report: await this.#driver.read(DRIVER_PATIENCE_MS), isStalled: false };
    } catch (error) {
      return { isStalled: error instanceof DriverStalled };
    }
  }

  #addActions(registry: Registry, prefix: string, sources: readonly { labels: Labels }[]): void {
    const counts = sources.flatMap(({ labels }) =>
      ["kill", "warn"].map((action) => ({
        labels: { ...labels, action },
        count: this.#actions.get(`${labels.key ?? ""} ${labels.uuid} ${action}`) ?? 0,
      })),
    );
    const help = "Processes that the guard killed or warned of";
    add(registry, prefix, [["guard_actions_total", help, ({ count }) => count]], counts);
  }
}

function seriesOf({ slice, usage, swap }: SliceReading): SliceOnGpu[] {
  return slice.gpus.map((grant, position) => ({
    labels: { ...sliceLabelsOf(slice), ...labelsOf(grant) },
    grant,
    use: usage?.gpus[position],
    fault: usage?.fault,
    allowanceBytes: slice.swap && allowanceOn(slice, grant),
    swap: swap?.gpus[position],
  }));
}

function infoOf(slice: Slice): { labels: Labels } {
  const { user = "", state } = slice;
  const priority = priorityOf(slice);
  return { labels: { ...sliceLabelsOf(slice), priority, user: escapeControls(user), state } };
}

function labelsOf({ index, uuid }: Readonly<{ index: number; uuid: string }>): Labels {
  return { gpu: String(index), uuid };
}
