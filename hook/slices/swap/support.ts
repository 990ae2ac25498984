// What the policy needs to know of the host before it lets a slice swap, or raises one that does.
import { CgroupMemory } from "../../linux/free-memory.js";
import { cgroupOf } from "../../linux/processes.js";
import type { Config } from "../../policy/config.js";
import type { SwapFacts } from "../../policy/swap-support.js";
import { isRootless } from "../../store/lock.js";
import { isAgentRunning } from "../../store/queue-files.js";
import type { Owner } from "../../store/records.js";

/** Whoever has no root and gets this far has found no agent to ask. */
export function readSwapFacts({ stateDir, userSlices }: Config, { holders }: Owner): SwapFacts {
  const cgroup = holders.map(({ pid }) => cgroupOf(pid)).find(Boolean);
  const limits = cgroup === undefined ? [] : new CgroupMemory().limitsOver(cgroup);
  const cgroupLimitBytes = Math.min(...limits.map(({ limitBytes }) => limitBytes));
  if (isRootless(stateDir))
    return { cgroupLimitBytes, agent: userSlices ? "stopped" : "unreachable" };
  return { cgroupLimitBytes, agent: isAgentRunning(stateDir) ? "running" : "stopped" };
}
