/** A host with one small simulated card, and what the admission tests ask of it. */
import { readFileSync } from "node:fs";
import { isAgentRunning } from "../../hook/store/queue-files.js";
import { GPU_LIMITS, LIMITS } from "../../hook/store/region.js";
import { startAgent } from "../agent/agent.js";
import { Container, GiB, type Host, testHost, until } from "../support/index.js";
import { configure, ps, STATE } from "../support/slice-checks.js";

const CARD = { totalBytes: 4 * GiB, usableBytes: 4 * GiB };

export async function smallHost(swap = {}, settings = {}) {
  const host = await testHost({ gpus: [CARD] });
  configure(host, { swap: { hostMemory: "8g", ...swap }, ...settings });
  const agent = await startAgent(host);
  await until("the agent's lock", () => isAgentRunning(host.path(STATE)));
  const killAgent = () => agent.child.kill("SIGKILL") && agent.ended;
  return { host, killAgent };
}

export const swapping = (memory: string, more = {}) => ({
  request: { memory, swap: "true", ...more },
});

export const startSwapping = (host: Host, memory: string, more = {}) =>
  Container.start(host, swapping(memory, more));

/** What the slice's limiter reads for its first GPU. */
export async function limitsOf(host: Host, name: string) {
  const { key } = (await ps(host)).find((slice) => slice.name === name);
  const file = readFileSync(host.path(`${STATE}/slices/${key}/limits`));
  const read = (offset: number) => Number(file.readBigUInt64LE(offset));
  return {
    limit: read(LIMITS.gpus + GPU_LIMITS.memoryBytes),
    allowance: read(LIMITS.gpus + GPU_LIMITS.allowanceBytes),
    hostAllowance: read(LIMITS.hostAllowanceBytes),
  };
}
