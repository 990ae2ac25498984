// The only way to create a slice: decide, store the record, inject the limiter.
import { SliceError } from "../base/errors.js";
import { libraryDirsOf } from "../gpu/inventory.js";
import { attachSlice, checkTarget } from "../inject/attach.js";
import { hideGpus } from "../inject/gpu-nodes.js";
import { preloadSlice } from "../inject/preload.js";
import { hostRamBytes } from "../linux/free-memory.js";
import { unshareMounts } from "../linux/namespaces.js";
import type { Config } from "../policy/config.js";
import { checkHasGpus, checkRequest, decide, needsSlice } from "../policy/decide.js";
import { swapWishOf } from "../policy/swap-support.js";
import { isActive } from "../policy/types.js";
import { dropOtherSlicesMounts } from "../store/propagation.js";
import { newRecord, type Slice } from "../store/records.js";
import { shouldAskAgent } from "./ask-agent.js";
import { startReadingGpus } from "./gpu-facts.js";
import { type Memberships, listWithGroups, readMemberships } from "./groups.js";
import { recordRefusal } from "./history/record.js";
import { type GpuFacts, minorsOutside } from "./queue.js";
import { checkOwnProc, type Facts, releasingOnFailure, reserve } from "./reserve.js";
import type { Injection, SliceSpec } from "./spec.js";
import { readSwapFacts } from "./swap/support.js";
import { sliceThroughAgent } from "./through-agent.js";
import { serveUnlessAgentDoes, waitUntilActive } from "./wait.js";

type Into<Name extends Injection["into"]> = Extract<Injection, { into: Name }>;

/**
 * Returns undefined if the workload needs no slice. Call it in the host's mount namespace, since it
 * mounts under the state directory. A caller that has asked the driver already passes `asked`, which
 * gives the answer.
 */
export function createSlice(
  config: Config,
  spec: SliceSpec,
  asked?: () => GpuFacts,
): Slice | undefined {
  try {
    return createOrRefuse(config, spec, asked);
  } catch (error) {
    recordRefusal(config, spec, error);
    throw error;
  }
}

function createOrRefuse(
  config: Config,
  given: SliceSpec,
  asked?: () => GpuFacts,
): Slice | undefined {
  if (!needsSlice(given.request, config, given.gpus)) return undefined;
  checkHasGpus(given);
  // The agent comes back to this function, as root and with a spec of its own making.
  const answer = given.kind !== "job" && shouldAskAgent(config) && sliceThroughAgent(config, given);
  if (answer) return answer.slice;

  // All that does not depend on the driver's answer is read while NVML starts.
  const readGpus = asked ?? startReadingGpus(config, given);
  const memberships = membershipsFor(config, given);
  const spec = {
    ...given,
    groups: memberships.get(given.user),
    ...(swapWishOf(given, config) && {
      swapFacts: {
        pinningDevice: given.findPinningDevice?.(),
        ...readSwapFacts(config, given.owner),
      },
    }),
  };
  const containerProblem = findContainerProblem(spec);
  const facts = { ...readGpus(), memberships };
  if (!checkRequest(spec, config, facts.inventory)) return undefined;
  if (containerProblem) throw containerProblem;

  const { injection } = spec;
  switch (injection.into) {
    case "container":
      return sliceContainer(config, spec, facts, injection);
    case "new-namespace":
      return sliceThisProcess(config, spec, facts, injection);
    case "environment":
      return sliceWithoutRoot(config, spec, facts, injection);
    case "nothing-yet":
      return reserve(config, spec, facts);
  }
}

/** No quota refuses a Slurm job, so nor does a name service that is down. */
function membershipsFor(config: Config, { kind, user }: SliceSpec): Memberships {
  try {
    return readMemberships(config, user);
  } catch (error) {
    if (kind === "job") return new Map();
    throw error;
  }
}

/** Why the limiter cannot be loaded in a container. That counts only if it turns out to need a slice. */
function findContainerProblem({ injection }: SliceSpec): Error | undefined {
  try {
    if (injection.into === "container") checkTarget(injection, injection.program);
    return undefined;
  } catch (error) {
    return error as Error;
  }
}

function sliceContainer(
  config: Config,
  spec: SliceSpec,
  facts: Facts,
  target: Into<"container">,
): Slice {
  const slice = reserve(config, spec, facts);
  return releasingOnFailure(config, slice, () => {
    attachSlice(config.stateDir, slice, target);
    const { hiding } = spec;
    const hasChosen = spec.request.select ?? config.default.select;
    if (hiding && hasChosen && isActive(slice))
      hideGpus(hiding, minorsOutside(slice.gpus, hiding.minors, facts.inventory));
    return slice;
  });
}

function sliceThisProcess(
  config: Config,
  spec: SliceSpec,
  facts: Facts,
  injection: Into<"new-namespace">,
): Slice {
  checkOwnProc();
  const target = { pid: process.pid, rootfs: "/", libraryDirs: libraryDirsOf(facts.inventory) };
  checkTarget(target, injection.program);
  const reserved = reserve(
    config,
    { ...spec, owner: { ...spec.owner, isHeldByMounts: true } },
    facts,
  );
  return releasingOnFailure(config, reserved, () => {
    const slice = waitUntilActive(config.stateDir, reserved.key, injection.onWait, (own, poll) =>
      serveUnlessAgentDoes(config, own, poll),
    );
    unshareMounts();
    attachSlice(config.stateDir, slice, {
      ...target,
      loginVariables: injection.variablesFor(slice.gpus),
    });
    dropOtherSlicesMounts(config.stateDir, slice.key);
    return slice;
  });
}

/** It has to fit beside the host's slices, but cannot be stored among them. */
function sliceWithoutRoot(
  config: Config,
  spec: SliceSpec,
  facts: Facts,
  { self }: Into<"environment">,
): Slice | undefined {
  if (spec.request.wait?.seconds !== 0 && spec.request.wait) {
    const remedy = config.userSlices
      ? "the agent is not running, so try again, or ask the administrator to start it"
      : 'use sudo, or ask the administrator to set "userSlices" and run the agent';
    throw new SliceError(
      "NOT_PERMITTED",
      "--wait needs a place in the queue, which takes root or the agent",
      remedy,
    );
  }
  const slices = listWithGroups(config.stateDir, facts.memberships);
  const policy = { ...config, default: { ...config.default, wait: undefined } };
  const decision = decide(spec, { ...facts, policy, slices, hostRamBytes });
  const slice = decision && newRecord(config, spec, decision, slices);
  if (slice) preloadSlice(config.stateDir, slice, slices, self);
  return slice;
}
