// Asks the agent to change the store, for a caller who may not. agent/socket/ is the other end.
import { hasErrno, SliceError } from "../base/errors.js";
import { exchangeLines, withConnection } from "../linux/sockets.js";
import type { AgentReply, AgentRequest } from "../policy/agent-request.js";
import type { Config } from "../policy/config.js";
import { isRootless } from "../store/lock.js";
import { hostPaths } from "../store/paths.js";
import { readRecord, type Slice } from "../store/records.js";

/** Less than the runtime gives the hook. */
const DEADLINE_SECONDS = 110;
const AGENT_REMEDY =
  "try again, or ask the administrator to look at `systemctl status gpuslice-agent`";

/** `slice` is undefined if the agent says that none is needed. */
export type Answer = Readonly<{ slice: Slice | undefined }>;

export function shouldAskAgent({ userSlices, stateDir }: Config): boolean {
  return userSlices && isRootless(stateDir);
}

/** Undefined if no agent is listening. A refusal is thrown. */
export function askAgent(config: Config, request: AgentRequest): Answer | undefined {
  const reply = exchange(hostPaths(config.stateDir).socket, request);
  if (!reply) return undefined;
  if ("error" in reply)
    throw new SliceError(reply.error.code, reply.error.problem, reply.error.remedy);
  if (reply.key === null) return { slice: undefined };
  const slice = readRecord(config.stateDir, reply.key);
  if (!("unusable" in slice)) return { slice };
  const problem = `the slice that the agent answered with is not in ${config.stateDir}`;
  throw new SliceError("NOT_FOUND", problem, "try again");
}

/** For a change to a slice that is stored on the host, which such a caller cannot make in any other way. */
export function changeThroughAgent(config: Config, request: AgentRequest): Slice | undefined {
  if (!shouldAskAgent(config)) return undefined;
  const answer = askAgent(config, request);
  if (answer) return answer.slice;
  const problem = "the agent, which changes slices for users without root, is not running";
  throw new SliceError("HOST_FAULT", problem, AGENT_REMEDY);
}

export function isAgentListening(stateDir: string): boolean {
  return withConnection(hostPaths(stateDir).socket, 1, () => true) ?? false;
}

function exchange(path: string, request: AgentRequest): AgentReply | undefined {
  try {
    return withConnection(path, DEADLINE_SECONDS, (fd) => {
      const line = exchangeLines(fd, JSON.stringify(request));
      if (line !== "") return JSON.parse(line) as AgentReply;
      throw new SliceError("HOST_FAULT", "the agent stopped before it answered", AGENT_REMEDY);
    });
  } catch (cause) {
    if (!hasErrno(cause, "EAGAIN")) throw cause;
    const problem = `the agent did not answer within ${DEADLINE_SECONDS} s`;
    throw new SliceError("HOST_FAULT", problem, AGENT_REMEDY, { cause });
  }
}
