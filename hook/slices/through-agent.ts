// The caller's half of creating a slice without root: the agent reserves it, and the caller injects it.
import { existsSync } from "node:fs";
import { SliceError } from "../base/errors.js";
import { readInventory } from "../gpu/inventory.js";
import { attachSlice, checkTarget } from "../inject/attach.js";
import { preloadStoredSlice } from "../inject/preload.js";
import type { CreateRequest } from "../policy/agent-request.js";
import type { Config } from "../policy/config.js";
import { swapWishOf } from "../policy/swap-support.js";
import { MAX_NAME_CHARS, type Slice } from "../store/records.js";
import { writableUsagePath } from "../store/user-files.js";
import { type Answer, askAgent } from "./ask-agent.js";
import { hideNowOrLater } from "./rootless-hiding.js";
import type { SliceSpec } from "./spec.js";
import { waitUntilActive } from "./wait.js";

/** Undefined if no agent is listening. */
export function sliceThroughAgent(config: Config, spec: SliceSpec): Answer | undefined {
  const { injection } = spec;
  if (injection.into === "container") checkTarget(injection, injection.program);
  const answer = askAgent(config, { create: createRequestOf(config, spec) });
  return answer?.slice ? { slice: injectAsUser(config, spec, answer.slice) } : answer;
}

/** All of the spec that the agent can take on trust. */
function createRequestOf(config: Config, spec: SliceSpec): CreateRequest {
  const { request, gpus, owner, injection } = spec;
  const { engine, id, name, selinuxLabel } = owner;
  return {
    name: name.slice(0, MAX_NAME_CHARS),
    request,
    gpus: { names: gpus.names, reason: gpus.reason },
    pinningDevice: swapWishOf(spec, config) && spec.findPinningDevice?.(),
    container:
      injection.into === "container"
        ? { engine, id: /^[0-9a-f]{64}$/.exec(id)?.[0], pid: injection.pid, selinuxLabel }
        : undefined,
  };
}

/** If this fails the command or the container ends, and that releases the slice. */
function injectAsUser(config: Config, spec: SliceSpec, reserved: Slice): Slice {
  const { stateDir } = config;
  const { injection, hiding } = spec;
  if (!existsSync(writableUsagePath(stateDir, reserved))) {
    const problem = `the agent's mounts in ${stateDir} do not reach this mount namespace`;
    const remedy =
      "ask the administrator to run `mount --make-rshared /`; for Podman, then run `podman system migrate`";
    throw new SliceError("HOST_FAULT", problem, remedy);
  }
  if (injection.into === "environment") {
    const slice = waitUntilActive(stateDir, reserved.key, injection.onWait);
    preloadStoredSlice(stateDir, slice, injection.self);
    return slice;
  }
  if (injection.into !== "container") throw new Error(`${injection.into} takes root`);
  attachSlice(stateDir, reserved, injection);
  if (hiding && (spec.request.select ?? config.default.select)) {
    const inventory = readInventory(config.nvmlLibrary);
    hideNowOrLater({ stateDir, key: reserved.key, hiding, inventory }, reserved);
  }
  return reserved;
}
