// Checks that the agent runs while slices swap, since nothing else gives them room.
import { AGENT_START_COMMAND } from "../base/errors.js";
import { isHostRoot } from "../linux/privileges.js";
import type { Config } from "../policy/config.js";
import { swaps } from "../policy/types.js";
import { listSlices } from "../store/listing.js";
import { isAgentRunning } from "../store/queue-files.js";
import { fail, type Finding, ok, skip } from "./finding.js";

const CHECK = "swap agent";

export function usesSwap(config: Config): boolean {
  return Boolean(config.default.swap) || listSlices(config.stateDir).some(swaps);
}

export function checkSwapAgent(config: Config): Finding[] {
  if (!usesSwap(config)) return [];
  if (!isHostRoot())
    return [skip(CHECK, "only root can tell whether the agent runs", "run it again with sudo")];
  if (isAgentRunning(config.stateDir)) return [ok(CHECK, "the agent runs")];
  const problem =
    "the agent is not running: no new slice can swap, and one that is swapped out runs slowly from host RAM";
  return [fail(CHECK, problem, `start it with ${AGENT_START_COMMAND}`)];
}
