// Runs all the doctor's checks, ordered so that an earlier failure tends to explain the later ones.
import { GpuMonitor } from "../gpu/monitor.js";
import { thisHost } from "../install/host.js";
import { type Config, DEFAULT_CONFIG } from "../policy/config.js";
import { selectGpus } from "../policy/gpus.js";
import { DEFAULT_CONFIG_PATH, loadConfig } from "../store/config-file.js";
import { checkContainers } from "./containers.js";
import { checkEngines } from "./engines.js";
import { attempt, type Finding, findingOf, ok } from "./finding.js";
import { checkMountPoints } from "./mount-points.js";
import { proveLimits } from "./proof.js";
import { checkRecords } from "./records.js";
import { checkSlurm } from "./slurm.js";
import { checkSwapAgent, usesSwap } from "./swap-agent.js";
import { proveSwap } from "./swap-proof.js";
import { checkDriver, checkKernel, checkModes, checkMps, checkSelinux } from "./system.js";
import { checkUserSlices } from "./user-slices.js";

export type DoctorOptions = Readonly<{
  config: string | undefined;
  prefix: string;
  proof: boolean;
  /** Whether to prove swap. By default, along with the rest of the proof if the host uses swap. */
  swap: boolean | undefined;
  /** The GPU on which to prove the limits. By default, the least busy. */
  gpu: string | undefined;
}>;

/** Yields each finding as soon as it is made, since the proof takes some seconds. */
export async function* runChecks(options: DoctorOptions): AsyncGenerator<Finding> {
  let config: Config = DEFAULT_CONFIG;
  let monitor: GpuMonitor | undefined;
  const configuration = attempt("settings", () => {
    config = loadConfig(options.config);
    const path = options.config ?? DEFAULT_CONFIG_PATH;
    return [ok("settings", config === DEFAULT_CONFIG ? `no ${path}, so the defaults apply` : path)];
  });
  const driver = attempt("driver", () =>
    checkDriver((monitor = new GpuMonitor(config.nvmlLibrary))),
  );
  const gpus =
    monitor && selectGpus(monitor.inventory, options.gpu === undefined ? [] : [options.gpu]);

  yield* [...configuration, ...checkKernel(), ...driver];
  yield* attempt("driver", () => (monitor ? checkModes(monitor) : []));
  yield* [...checkMps(), ...checkSelinux()];
  yield* attempt("mount points", checkMountPoints);
  const host = thisHost(options.prefix, options.config);
  yield* await checkEngines(host).catch((error: unknown) => [findingOf("engines", error)]);
  yield* attempt("slurm", () => checkSlurm(host));
  yield* attempt("records", () => checkRecords(config));
  yield* attempt("user slices", () => checkUserSlices(config));
  yield* attempt("swap agent", () => checkSwapAgent(config));
  yield* attempt("containers", () => checkContainers(host, config));

  const canProve = [...configuration, ...driver].every(({ status }) => status !== "fail");
  if (!monitor || !canProve) return;
  const context = { config, configPath: options.config, monitor };
  const candidates = monitor.sliceable.filter((gpu) => !gpus?.length || gpus.includes(gpu));
  if (options.proof)
    yield* await proveLimits(context, candidates).catch((error: unknown) => [
      findingOf("proof", error),
    ]);
  try {
    if (options.swap ?? (options.proof && usesSwap(config)))
      yield await proveSwap(context, candidates);
  } catch (error) {
    yield findingOf("swap", error);
  }
}
