// The prestart stage: turns the OCI documents into a SliceSpec, and creates the slice.
import { resolve } from "node:path";
import { SliceError } from "../../base/errors.js";
import { separateDeviceCgroupOf } from "../../linux/device-cgroup.js";
import { cgroupOf, commandLineOf, identify, namespaceOf } from "../../linux/processes.js";
import { type Config, DEFAULT_CONFIG } from "../../policy/config.js";
import { needsSlice } from "../../policy/decide.js";
import { withKept } from "../../policy/kept.js";
import { isEmpty, type Request } from "../../policy/request/request.js";
import { readRequestOnHost } from "../../policy/request/sources.js";
import { isAgentListening } from "../../slices/ask-agent.js";
import { createSlice } from "../../slices/create.js";
import { startReadingGpus } from "../../slices/gpu-facts.js";
import type { SliceSpec } from "../../slices/spec.js";
import { loadConfig } from "../../store/config-file.js";
import { keptPath, readKept } from "../../store/kept-file.js";
import { isRootless } from "../../store/lock.js";
import { gpusOf, pinningDeviceOf } from "./devices.js";
import {
  environmentOf,
  etcVolumeOf,
  type OciConfig,
  type OciState,
  programOf,
  readOciConfig,
} from "./documents.js";
import { containerDirOf, identifyContainer } from "./names.js";

const MAX_LIBRARY_DIRS = 32;

export function prestart(state: OciState, configPath: string | undefined): void {
  const { pid = 0 } = state;
  if (pid <= 0) {
    const problem = "the container's state has no PID";
    throw new SliceError("BAD_DOCUMENT", problem, "run this as a prestart or createRuntime hook");
  }
  const stored = readOciConfig(state.bundle);
  const oci = { ...stored, annotations: { ...stored.annotations, ...state.annotations } };
  const hasGpu = (): boolean => !gpusOf(oci, pid, resolve(state.bundle, oci.root.path)).areUnused;

  let config: Config;
  try {
    config = loadConfig(configPath);
  } catch (error) {
    // A broken configuration stops only the containers that it could apply to.
    const { request, gpus } = specOf(state, pid, oci, requestOf(oci, DEFAULT_CONFIG, hasGpu));
    if (isEmpty(request) && isRootless(DEFAULT_CONFIG.stateDir)) return;
    if (needsSlice(request, undefined, gpus)) throw error;
    return;
  }

  const rootless = isRootless(config.stateDir);
  const containerDir = rootless ? undefined : containerDirOf(state.id, state.bundle, oci);
  const kept = containerDir === undefined ? undefined : readKept(containerDir, state.id);
  // A rootless container is its caller's, whoever its variables say that it is for.
  const own = requestOf(oci, rootless ? { ...config, userVariable: "" } : config, hasGpu);
  const request = withKept(own, kept ?? {});
  if (!needsSlice(request, config)) return;
  const isOptional = rootless && isEmpty(request);
  try {
    if (isOptional && !(config.userSlices && isAgentListening(config.stateDir))) return;
    if (isGvisor(pid) && (!isEmpty(request) || hasGpu())) {
      const problem = "the container runs under gVisor, whose containers gpuslice cannot limit";
      throw new SliceError("NOT_PERMITTED", problem, "use runc or crun");
    }
    // A request always needs the driver, so NVML starts while the container is being examined.
    const asksDriver = !rootless && !isEmpty(request);
    const asked = asksDriver ? startReadingGpus(config, { kind: "container", request }) : undefined;
    createSlice(config, specOf(state, pid, oci, request), asked);
  } catch (cause) {
    if (containerDir && kept && cause instanceof SliceError) {
      const undo = `it has limits from \`gpuslice update --keep\`, and removing ${keptPath(containerDir)} undoes them`;
      throw new SliceError(cause.code, cause.problem, `${cause.remedy} (${undo})`, { cause });
    }
    if (isOptional && !isOverQuotaOrCapacity(cause)) return;
    if (!isEmpty(request) || !(cause instanceof SliceError)) throw cause;
    const problem = `this host gives every GPU container a slice, but ${cause.problem}`;
    throw new SliceError(cause.code, problem, cause.remedy, { cause });
  }
}

/**
 * A rootless container that asked for nothing is stopped by the agent's decision alone, never by a
 * fault. Its user could not repair the fault, and can reach the GPU without a container anyway.
 */
function isOverQuotaOrCapacity(error: unknown): boolean {
  return error instanceof SliceError && ["OVER_QUOTA", "OVER_CAPACITY"].includes(error.code);
}

/** Under gVisor the state's PID is the sandbox, whose own kernel makes the calls to the driver. */
function isGvisor(pid: number): boolean {
  return commandLineOf(pid)[0] === "runsc-sandbox";
}

export function requestOf(oci: OciConfig, config: Config, hasGpu: () => boolean): Request {
  // containerd copies a pod's annotations to its sandbox, which only holds the namespaces.
  const isSandbox = oci.annotations?.["io.kubernetes.cri.container-type"] === "sandbox";
  const annotations = isSandbox && !hasGpu() ? {} : (oci.annotations ?? {});
  return readRequestOnHost(annotations, environmentOf(oci), config, hasGpu);
}

function specOf(
  { id, bundle }: OciState,
  pid: number,
  oci: OciConfig,
  request: Request,
): SliceSpec {
  const init = identify(pid);
  if (!init) {
    const problem = `the container's first process (${pid}) has already ended`;
    throw new SliceError("NOT_FOUND", problem, "see the runtime's log for the cause");
  }
  const rootfs = resolve(bundle, oci.root.path);
  const libraryDirs = environmentOf(oci).LD_LIBRARY_PATH?.split(":", MAX_LIBRARY_DIRS) ?? [];
  const gpus = gpusOf(oci, pid, rootfs);
  const minors = gpus.names.map((name) => Number(name.slice("/dev/nvidia".length)));
  const unlessShared = <T>(read: (pid: number) => T): T | undefined =>
    read(pid) === read(process.pid) ? undefined : read(pid);
  return {
    kind: "container",
    request,
    user: request.user,
    gpus,
    findPinningDevice: () => pinningDeviceOf(oci, pid, rootfs),
    hiding: { pid, rootfs, minors, cgroup: separateDeviceCgroupOf(pid) },
    injection: {
      into: "container",
      pid,
      rootfs,
      libraryDirs,
      program: programOf(oci),
      etcVolume: etcVolumeOf(oci),
    },
    owner: {
      ...identifyContainer(id, bundle, oci),
      id,
      scope: bundle,
      holders: [init],
      pidNamespace: unlessShared((each) => namespaceOf(each, "pid")),
      cgroup: unlessShared(cgroupOf),
      selinuxLabel: oci.linux?.mountLabel || undefined,
    },
  };
}
