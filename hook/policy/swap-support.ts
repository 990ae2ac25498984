// Whether a slice is meant to swap, and what rules that out whatever other slices there are.
import { AGENT_START_COMMAND, SliceError } from "../base/errors.js";
import { sameUnitFor } from "../base/units.js";
import { demandsSwap, type Request } from "./request/request.js";
import { totalLimitBytes } from "./swap-load.js";
import type { Grant, Policy } from "./types.js";

/** The releases whose structures test/driver has checked for the calls that a move makes. */
const OLDEST_DRIVER = { major: 550, minor: 54 };
const NEWEST_DRIVER_MAJOR = 595;

/** Devices through which GPU memory is pinned with no call that the limiter can see. */
const PINNING_DEVICES = ["/dev/infiniband", "/dev/gdrdrv", "/dev/nvidia-fs"] as const;
export type PinningDevice = (typeof PINNING_DEVICES)[number];

/** What the host knows of a workload that is meant to swap. A fact that is missing is no obstacle. */
export type SwapFacts = Readonly<{
  pinningDevice?: PinningDevice | undefined;
  /** The lowest limit of its memory cgroup and those above it. */
  cgroupLimitBytes?: number | undefined;
  /** "unreachable" is for a caller without root, on a host where `userSlices` is off. */
  agent?: "running" | "stopped" | "unreachable";
}>;

/**
 * A slice for which swap is only "preferred" gets a reservation if it cannot swap. That holds for
 * the host's default, and for the variable, which an image may set for its own purposes.
 */
export function swapWishOf(
  { kind, request }: Readonly<{ kind: string; request: Request }>,
  policy: Policy,
): "required" | "preferred" | undefined {
  if (kind === "job") return undefined; // Slurm has reserved the job's memory
  if (demandsSwap(request)) return "required";
  return (request.swap ?? policy.default.swap) ? "preferred" : undefined;
}

/** `path` is that of a device node, or of the directory that holds such nodes. */
export function pinningDeviceAt(path: string): PinningDevice | undefined {
  return PINNING_DEVICES.find(
    (name) => path.startsWith(name) && /^\d*(\/|$)/.test(path.slice(name.length)),
  );
}

export function checkDriverCanSwap(version: string): void {
  const [major = NaN, minor = 0] = version.split(".").map(Number);
  const isNewEnough =
    major > OLDEST_DRIVER.major || (major === OLDEST_DRIVER.major && minor >= OLDEST_DRIVER.minor);
  if (isNewEnough && major <= NEWEST_DRIVER_MAJOR) return;
  const range = `${OLDEST_DRIVER.major}.${OLDEST_DRIVER.minor} to ${NEWEST_DRIVER_MAJOR}.x`;
  throw new SliceError(
    "UNSUPPORTED_GPU",
    `swap has been checked against NVIDIA drivers ${range}, and this host has ${version}`,
    `upgrade ${isNewEnough ? "gpuslice" : "the driver"}, or go without swap`,
  );
}

export function checkHasLimits(grants: readonly Grant[]): void {
  const unlimited = grants.find(({ memoryBytes }) => memoryBytes === null);
  if (!unlimited) return;
  throw new SliceError(
    "BAD_REQUEST",
    `a swapping slice needs a memory limit, and this one would have none on GPU ${unlimited.index}`,
    "give one with gpuslice.memory or --memory, such as 8g",
  );
}

/** For a new swapping slice, and for one whose limit is raised. */
export function checkCanSwap(grants: readonly Grant[], facts: SwapFacts, policy: Policy): void {
  checkHasLimits(grants);
  if (policy.overcommit.memory > 1) {
    throw new SliceError(
      "NOT_PERMITTED",
      `swap needs the reservations to fit on the card, and overcommit.memory is ${policy.overcommit.memory}`,
      "ask the administrator to set it to 1, or go without swap",
    );
  }
  if (facts.pinningDevice) {
    throw new SliceError(
      "NOT_PERMITTED",
      `a slice that can open ${facts.pinningDevice} cannot swap, since RDMA and GPUDirect would go on using memory that has moved`,
      "use a container that lacks that device and is not privileged, or go without swap",
    );
  }
  checkCgroup(totalLimitBytes(grants), facts.cgroupLimitBytes ?? Infinity);
  if (facts.agent === "stopped") {
    throw new SliceError(
      "HOST_FAULT",
      "the agent that moves swapping slices is not running",
      `start it with ${AGENT_START_COMMAND}, or go without swap`,
    );
  }
  if (facts.agent === "unreachable") {
    throw new SliceError(
      "NOT_PERMITTED",
      "swap takes root, or an agent that makes slices for users",
      'use sudo, or ask the administrator to set "userSlices" and run the agent',
    );
  }
}

function checkCgroup(limitBytes: number, cgroupLimitBytes: number): void {
  if (limitBytes < cgroupLimitBytes) return;
  const size = sameUnitFor([limitBytes, cgroupLimitBytes]);
  throw new SliceError(
    "OVER_CAPACITY",
    `swap can move ${size(limitBytes)} to host RAM, where it counts against the memory cgroup's limit of ${size(cgroupLimitBytes)}`,
    `raise that limit (Docker's --memory) to ${size(limitBytes)} plus what the program itself needs, or request less`,
  );
}
