// The OCI hook's two stages, and what becomes of their errors.
import { messageOf, reportOf, SliceError } from "../../base/errors.js";
import { openLog } from "../../base/log.js";
import { type Config, DEFAULT_CONFIG } from "../../policy/config.js";
import { confirmEnd } from "../../slices/history/record.js";
import { releaseSlices } from "../../slices/release.js";
import { loadConfig } from "../../store/config-file.js";
import { isRootless } from "../../store/lock.js";
import { type OciState, readOciState } from "./documents.js";
import type { HookCall } from "./hook-call.js";
import { prestart } from "./prestart.js";
import { tellRuntimeCaller } from "./refusal.js";

export function runHook({ stage, config: configPath }: HookCall): void {
  const state = readOciState();
  try {
    if (stage === "prestart") prestart(state, configPath);
    else poststop(state, configPath);
  } catch (error) {
    const details = error instanceof SliceError ? { code: error.code } : { err: error };
    // If the file named by --config cannot be read, the log's path is unknown.
    const config =
      usableConfig(configPath) ?? (configPath === undefined ? DEFAULT_CONFIG : undefined);
    if (config)
      openLog(config.logFile).error({ id: state.id, stage, ...details }, messageOf(error));
    if (stage === "prestart") tellRuntimeCaller(state.id, reportOf(error));
    throw error;
  }
}

/** If the configuration is broken the slice stays, and the next change to any slice removes it. */
function poststop({ id, bundle }: OciState, configPath: string | undefined): void {
  const config = usableConfig(configPath);
  if (!config || isRootless(config.stateDir)) return; // the agent removes a rootless container's
  releaseSlices(config, (slice) => slice.id === id && slice.scope === bundle);
  confirmEnd(config, id, bundle);
}

function usableConfig(path: string | undefined): Config | undefined {
  try {
    return loadConfig(path);
  } catch {
    return undefined;
  }
}
