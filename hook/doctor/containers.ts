// Finds running containers that should have a slice but have none, by reading the state directories
// of runc and crun.
import { readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { tolerate } from "../base/errors.js";
import { quote } from "../base/text.js";
import type { Host } from "../install/installer.js";
import { matchingPaths } from "../install/patterns.js";
import { gpusOf } from "../integrations/oci/devices.js";
import { type OciConfig, readOciConfig } from "../integrations/oci/documents.js";
import { identifyContainer } from "../integrations/oci/names.js";
import { requestOf } from "../integrations/oci/prestart.js";
import { isHostRoot } from "../linux/privileges.js";
import { isRunning } from "../linux/processes.js";
import type { Config } from "../policy/config.js";
import { needsSlice } from "../policy/decide.js";
import type { GivenGpus } from "../policy/demand.js";
import { isEmpty } from "../policy/request/request.js";
import { parsePairs } from "../policy/request/sources.js";
import { mountedKeyOf, sliceOf } from "../slices/membership.js";
import { listSlices } from "../store/listing.js";
import { fail, type Finding, ok, skip, warn } from "./finding.js";

const CHECK = "containers";

/** Under /run, the directory that runc or crun keeps for each container. */
const STATE_ROOTS = ["runc/*", "crun/*", "containerd/runc/*/*", "docker/runtime-*/*/*"];

type Running = Readonly<{ id: string; pid: number; bundle: string; spec: OciConfig }>;

export function checkContainers(host: Host, config: Config): Finding[] {
  if (!isHostRoot()) return [skip(CHECK, "only root can see what they asked for", "use sudo")];
  const running = STATE_ROOTS.flatMap((pattern) => matchingPaths(host, `/run/${pattern}`)).flatMap(
    (directory) => readRunning(directory) ?? [],
  );
  const slices = listSlices(config.stateDir);
  const findings = running
    .filter(({ pid }) => !sliceOf(pid, slices) && mountedKeyOf(pid) === undefined)
    .flatMap((container) => checkUnsliced(container, config) ?? []);
  const summary = `${running.length} running, and none lacks a slice that it should have`;
  return findings.length > 0 ? findings : [ok(CHECK, summary)];
}

function checkUnsliced({ id, pid, bundle, spec }: Running, config: Config): Finding | undefined {
  const annotations = spec.annotations ?? {};
  if (annotations["io.kubernetes.cri.container-type"] === "sandbox") return undefined;
  const name = quote(identifyContainer(id, bundle, spec).name);
  const remedy = "set up and reload its engine, then recreate the container";
  const gpus = (): GivenGpus | undefined => tolerate(["ENOENT"], () => gpusOf(spec, pid, "/"));
  if (hasAsked(spec, config, () => gpus()?.areUnused === false)) {
    const problem = `${name} asks for a slice, but the request never reached gpuslice: it has no limits`;
    return fail(CHECK, problem, remedy);
  }
  if (!needsSlice({}, config)) return undefined;
  if (!needsSlice({}, config, gpus() ?? { names: [], areUnused: true })) return undefined;
  return warn(
    CHECK,
    `${name} has a GPU, but not the slice that this host gives every GPU container`,
    remedy,
  );
}

/** A malformed request counts as a request. */
function hasAsked(spec: OciConfig, config: Config, hasGpu: () => boolean): boolean {
  try {
    return !isEmpty(requestOf(spec, config, hasGpu));
  } catch {
    return true;
  }
}

type RuncState = Readonly<{
  init_process_pid: number;
  init_process_start: number;
  config: { labels: string[] };
}>;
type CrunState = Readonly<{ pid: number; "process-start-time": number; bundle: string }>;

/** Undefined for a container that has ended, or is still being created. */
function readRunning(directory: string): Running | undefined {
  const read = (name: string): unknown =>
    tolerate(["ENOENT"], () => JSON.parse(readFileSync(join(directory, name), "utf8")) as unknown);
  try {
    const runc = read("state.json") as RuncState | undefined;
    const crun = read("status") as CrunState | undefined;
    const pid = runc?.init_process_pid ?? crun?.pid ?? 0;
    const startTicks = runc?.init_process_start ?? crun?.["process-start-time"] ?? 0;
    const bundle = runc ? parsePairs(runc.config.labels).bundle : crun?.bundle;
    if (bundle === undefined || !isRunning({ pid, startTicks })) return undefined;
    return { id: basename(directory), pid, bundle, spec: readOciConfig(bundle) };
  } catch {
    return undefined;
  }
}
