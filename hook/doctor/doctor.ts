// All the doctor's checks, in the order in which one fault would explain the next.
import { GpuMonitor } from "../gpu/monitor.js";
import { thisHost } from "../install/host.js";
import { type Config, DEFAULT_CONFIG } from "../policy/config.js";
import { selectGpus } from "../policy/gpus.js";
import { DEFAULT_CONFIG_PATH, loadConfig } from "../store/config-file.js";
import { checkContainers } from "./containers.js";
import { checkEngines, checkScheduler } from "./engines.js";
import { attempt, type Finding, findingOf, ok } from "./finding.js";
import { proveLimits } from "./proof.js";
import { checkDriver, checkKernel, checkModes, checkMps, checkSelinux } from "./system.js";

export type Visit = Readonly<{
  config: string | undefined;
  prefix: string;
  proof: boolean;
  /** For the proof. Without it, the doctor chooses. */
  gpu: string | undefined;
}>;

/** Gives each finding as soon as it is made, since the proof takes some seconds. */
export async function* examine(visit: Visit): AsyncGenerator<Finding> {
  let config: Config = DEFAULT_CONFIG;
  let cards: GpuMonitor | undefined;
  const settings = attempt("settings", () => {
    config = loadConfig(visit.config);
    const path = visit.config ?? DEFAULT_CONFIG_PATH;
    return [ok("settings", config === DEFAULT_CONFIG ? `no ${path}, so the defaults` : path)];
  });
  const driver = attempt("driver", () => checkDriver((cards = new GpuMonitor(config.nvmlLibrary))));
  const gpus = cards && selectGpus(cards.inventory, visit.gpu === undefined ? [] : [visit.gpu]);

  yield* [...settings, ...checkKernel(), ...driver];
  yield* attempt("driver", () => (cards ? checkModes(cards) : []));
  yield* [...checkMps(), ...checkSelinux()];
  const host = thisHost(visit.prefix, visit.config);
  yield* checkEngines(host);
  yield* attempt("slurm", () => checkScheduler(host));
  yield* attempt("containers", () => checkContainers(host, config));

  const isSound = [...settings, ...driver].every(({ status }) => status !== "fail");
  if (!visit.proof || !cards || !isSound) return;
  const candidates = cards.sliceable.filter((gpu) => !gpus?.length || gpus.includes(gpu));
  yield* await proveLimits({ config, configPath: visit.config, cards }, candidates).catch(
    (error: unknown) => [findingOf("proof", error)],
  );
}
