// Checks that users without root can get the slices that the configuration promises them.
import { AGENT_START_COMMAND } from "../base/errors.js";
import type { Config } from "../policy/config.js";
import { isAgentListening } from "../slices/ask-agent.js";
import { hostPaths } from "../store/paths.js";
import { fail, type Finding, ok } from "./finding.js";

const CHECK = "user slices";

export function checkUserSlices({ userSlices, stateDir }: Config): Finding[] {
  if (!userSlices) return [];
  if (isAgentListening(stateDir))
    return [ok(CHECK, `the agent listens on ${hostPaths(stateDir).socket}`)];
  const problem =
    '"userSlices" is on, but the agent is not running: without root, `gpuslice run` reserves nothing and containers with a request are refused';
  return [fail(CHECK, problem, `start it with ${AGENT_START_COMMAND}`)];
}
