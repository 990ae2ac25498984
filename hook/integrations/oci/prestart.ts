// Request, admission, mounts: what happens to a container between its creation and its start.
import { resolve } from "node:path";
import type { Config } from "../../policy/config.js";
import { loadConfig } from "../../store/config-file.js";
import { attachSlice, sharesHostMounts } from "../../inject/attach.js";
import { checkLoader, type Program } from "../../inject/loader.js";
import { withRootfs } from "../../inject/rootfs.js";
import { SliceError } from "../../base/errors.js";
import { checkSupported, isMigName, selectGpus } from "../../gpu/inventory.js";
import { cgroupOf, identify, namespaceOf } from "../../linux/processes.js";
import { slicesEveryone } from "../../policy/grants.js";
import { isEmpty, type Request } from "../../policy/request/request.js";
import { type Pairs, parsePairs, readRequest } from "../../policy/request/sources.js";
import { knownInventory } from "../../store/known-gpus.js";
import type { Owner } from "../../store/records.js";
import { admitSlice, releaseSlices } from "../../slices/lifecycle.js";
import { awaitedGpus, hasGpusByAccident, presentGpus } from "./devices.js";
import { identifyContainer } from "./names.js";
import { type OciConfig, type OciState, readOciConfig } from "./documents.js";

const USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const MAX_LIBRARY_DIRS = 32;

type Container = Readonly<{
  state: OciState;
  pid: number;
  config: OciConfig;
  annotations: Pairs;
  environment: Pairs;
  rootfs: string;
}>;

export function prestart(state: OciState, configPath: string | undefined): void {
  const container = readContainer(state);
  const config = loadConfigFor(container, configPath);
  if (!config) return;
  const environment = config.readEnvironment ? container.environment : {};
  const request = readRequest(container.annotations, environment);
  if (!isEmpty(request)) {
    giveSlice(container, config, request);
  } else if (slicesEveryone(config) && !hasGpusByAccident(container.config)) {
    try {
      giveSlice(container, config, request);
    } catch (cause) {
      if (!(cause instanceof SliceError)) throw cause;
      const problem = `this host gives every GPU container a slice, but ${cause.problem}`;
      throw new SliceError(cause.code, problem, cause.remedy, { cause });
    }
  }
}

function giveSlice(container: Container, config: Config, request: Request): void {
  const { pid, environment } = container;
  const hasAsked = !isEmpty(request);
  const { present, awaited } = gpuNamesOf(container);
  const names = [...present, ...awaited];
  if (!hasAsked && (names.length === 0 || names.some(isMigName))) return;
  if (names.length === 0) {
    throw new SliceError(
      "NO_GPU",
      "the container asks for a slice of a GPU, but has no GPU",
      "give it one (`--gpus device=0`, `--device nvidia.com/gpu=0`), or drop the request",
    );
  }

  const inventory = knownInventory(config);
  // The host's policy passes over MIG devices, which have limits of their own.
  const gpus = selectGpus(inventory, names).filter(({ isMig }) => hasAsked || !isMig);
  if (gpus.length === 0) return;
  checkSupported(inventory, gpus);
  if (namespaceOf(pid, "mnt") === namespaceOf(process.pid, "mnt")) throw sharesHostMounts();
  withRootfs(pid, container.rootfs, (rootfs) => checkLoader(rootfs, programOf(container)));

  const hostGpus = inventory.gpus.filter(({ isMig }) => !isMig);
  const slice = admitSlice(config, { owner: ownerOf(container), request, gpus, hostGpus });
  try {
    attachSlice(config.stateDir, slice, {
      pid,
      rootfs: container.rootfs,
      libraryDirs: environment.LD_LIBRARY_PATH?.split(":", MAX_LIBRARY_DIRS) ?? [],
      awaitedNvml: awaited.length > 0 ? inventory.nvmlPath : undefined,
    });
  } catch (error) {
    releaseSlices(config, ({ key }) => key === slice.key); // crun runs no poststop after a failure
    throw error;
  }
}

function readContainer(state: OciState): Container {
  if (!state.pid || state.pid < 0) {
    const problem = "the container's state has no PID";
    throw new SliceError("BAD_DOCUMENT", problem, "run this as a prestart or createRuntime hook");
  }
  const config = readOciConfig(state.bundle);
  return {
    state,
    pid: state.pid,
    config,
    annotations: { ...config.annotations, ...state.annotations },
    environment: parsePairs(config.process?.env ?? []),
    rootfs: resolve(state.bundle, config.root.path),
  };
}

/** Broken settings stop only the containers that they could apply to. */
function loadConfigFor(container: Container, path: string | undefined): Config | undefined {
  try {
    return loadConfig(path);
  } catch (error) {
    const hasAsked = !isEmpty(readRequest(container.annotations, container.environment));
    const { present, awaited } = gpuNamesOf(container);
    const hasGpus = present.length + awaited.length > 0 && !hasGpusByAccident(container.config);
    if (hasAsked || hasGpus) throw error;
    return undefined;
  }
}

function gpuNamesOf(container: Container): Record<"present" | "awaited", string[]> {
  const { pid, config, environment, rootfs } = container;
  if (!identify(pid)) throw hasEnded(pid);
  return {
    present: withRootfs(pid, rootfs, (inside) => presentGpus(config, inside)),
    awaited: awaitedGpus(config, environment),
  };
}

export function programOf({
  config,
  environment,
}: Pick<Container, "config" | "environment">): Program {
  return {
    command: config.process?.args?.[0] ?? "",
    searchPath: environment.PATH ?? USUAL_PATH,
    directory: config.process?.cwd ?? "/",
  };
}

function ownerOf({ state: { id, bundle }, pid, config, annotations }: Container): Owner {
  const init = identify(pid);
  if (!init) throw hasEnded(pid);
  const ifOwn = <T>(read: (pid: number) => T): T | undefined =>
    read(pid) === read(process.pid) ? undefined : read(pid);
  return {
    ...identifyContainer(id, bundle, { ...config, annotations }),
    id,
    scope: bundle,
    holders: [init],
    pidNamespace: ifOwn((each) => namespaceOf(each, "pid")),
    cgroup: ifOwn(cgroupOf),
    selinuxLabel: config.linux?.mountLabel || undefined,
  };
}

function hasEnded(pid: number): SliceError {
  const problem = `the container's first process (${pid}) has already ended`;
  return new SliceError("NOT_FOUND", problem, "see the runtime's log for the cause");
}
