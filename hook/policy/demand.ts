// What a container, command or job asks of the host's GPUs, whatever other slices there are.
import { SliceError } from "../base/errors.js";
import { quote } from "../base/text.js";
import { checkSupported, hasName, selectGpus } from "./gpus.js";
import { planGrants } from "./grants.js";
import type { Demand } from "./placement.js";
import { grantPriority, type Requester } from "./priority.js";
import { quotaRefusal } from "./quotas.js";
import { isEmpty, type Request } from "./request/request.js";
import type { Select, Wait } from "./request/slice-settings.js";
import { MAX_SLICE_GPUS } from "./request/values.js";
import type { SwapFacts } from "./swap-support.js";
import type { Grant, HostGpu, Inventory, Policy } from "./types.js";

export type GivenGpus = Readonly<{
  /** In the spellings that `selectGpus` takes. */
  names: readonly string[];
  /** For a container with no GPU, or with all the host's devices and no driver to use them. */
  areUnused?: boolean;
  /** Why a container has all the host's GPUs, whatever it asked its engine for: "is privileged". */
  reason?: string;
}>;

/** Something that may need a slice: a container, a command under `gpuslice run`, or a Slurm job. */
export type Workload = Omit<Requester, "isJob"> &
  Readonly<{
    kind: "container" | "command" | "job";
    request: Request;
    gpus: GivenGpus;
    /** Only read if it is meant to swap. */
    swapFacts?: SwapFacts;
  }>;

/** The request's choice of GPUs and whether it waits, or else the host's default. */
export function selectionOf(
  { kind, request }: Pick<Workload, "kind" | "request">,
  policy: Policy,
): Readonly<{ select: Select; wait: Wait }> {
  const defaults = kind === "job" ? {} : policy.default;
  // Settings for single GPUs refer to the GPUs as they were given.
  const select = request.select ?? (request.gpus ? undefined : defaults.select);
  return {
    select: select ?? { devices: ["all"] },
    wait: request.wait ?? defaults.wait ?? { seconds: 0 },
  };
}

/** Undefined if the workload made no request, and has only GPUs in MIG mode. */
export function demandOf(
  workload: Workload,
  hostPolicy: Policy,
  inventory: Inventory,
): Demand | undefined {
  const { kind, request, gpus } = workload;
  // Slurm's allocation replaces the host's defaults.
  const policy = kind === "job" ? { ...hostPolicy, default: {} } : hostPolicy;
  const { select } = selectionOf(workload, policy);
  const offered =
    "count" in select
      ? workingGpus(inventory, gpus.names)
      : namedGpus(inventory, gpus.names, select.devices);
  // MIG has limits of its own, so the host's defaults do not apply to it.
  const isByDefault = kind === "container" && isEmpty(request);
  const usable = offered.filter(({ isMig }) => !isMig || !(isByDefault || "count" in select));
  if (isByDefault && offered.length > 0 && usable.length === 0) return undefined;
  checkSupported(inventory, usable);

  const priority = grantPriority(request, { ...workload, isJob: kind === "job" }, policy);
  const grants =
    "count" in select
      ? grantsForEach(workload, usable, select.count, policy)
      : planGrants(request, usable, policy);
  const demand = {
    options: grants.map((grant) => ({ ...grant, ...priority })),
    count: "count" in select ? select.count : usable.length,
  };
  const bySize = demand.options.toSorted(
    (a, b) => (a.memoryBytes ?? a.usableBytes) - (b.memoryBytes ?? b.usableBytes),
  );
  const overQuota =
    kind !== "job" && quotaRefusal(workload, { wanted: bySize.slice(0, demand.count) }, [], policy);
  if (overQuota) throw overQuota;
  return demand;
}

/** A GPU that does not answer is not in the inventory, and is skipped. */
function workingGpus(inventory: Inventory, names: readonly string[]): HostGpu[] {
  return inventory.gpus.filter((gpu) => names.some((name) => hasName(gpu, name)));
}

/** An index counts the GPUs that were given, as nvidia-smi inside the container would. */
function namedGpus(
  inventory: Inventory,
  given: readonly string[],
  devices: readonly string[],
): HostGpu[] {
  const areUuids = devices.every((name) => /^GPU-/i.test(name));
  const gpus = areUuids ? workingGpus(inventory, given) : selectGpus(inventory, given);
  const matches = (name: string): HostGpu[] => {
    const found = gpus.filter((gpu, index) =>
      hasName({ ...gpu, index }, name.replace(/^0+(?=\d)/, "")),
    );
    if (found.length === 1 || name === "all") return found;
    const own = gpus.map(({ uuid }, index) => `${index} (${uuid})`).join(", ");
    throw new SliceError(
      "NO_GPU",
      `${quote(name)} does not name one of the GPUs that it was given`,
      `those are ${own || "not working"}`,
    );
  };
  const chosen = devices.flatMap(matches);
  return gpus.filter((gpu) => chosen.includes(gpu));
}

/** One grant for each GPU that is large enough. */
function grantsForEach(
  { kind, request }: Workload,
  gpus: readonly HostGpu[],
  count: number,
  policy: Policy,
): Grant[] {
  if (gpus.length < count) {
    const problem = `the ${kind} asks for ${count} of its GPUs, and ${gpus.length} of them can have slices`;
    const remedy =
      kind === "container" ? "give it more with `--gpus all`, or ask for fewer" : "ask for fewer";
    throw new SliceError("NO_GPU", problem, `${remedy}; \`gpuslice gpus\` shows their state`);
  }
  let refusal: unknown;
  const grants = gpus.flatMap((gpu) => {
    try {
      return planGrants(request, [gpu], policy);
    } catch (error) {
      refusal = error; // another card may be larger
      return [];
    }
  });
  if (grants.length < count) throw refusal;
  return grants.slice(0, MAX_SLICE_GPUS); // a waiting slice's record lists them all
}
