// Carries out one user's request. That waits for the driver, the name service and the state lock, so
// it runs in a process of its own. Who is asking, and for which process, is what the kernel says.
import { SliceError } from "../../base/errors.js";
import { quote } from "../../base/text.js";
import { belongsTo } from "../../linux/ownership.js";
import { identify, isRunning, namespaceOf, type ProcessId } from "../../linux/processes.js";
import type { Peer } from "../../linux/sockets.js";
import { accountNameOf } from "../../linux/users.js";
import {
  type AgentReply,
  type AgentRequest,
  type CreateRequest,
  refusalOf,
} from "../../policy/agent-request.js";
import type { Config } from "../../policy/config.js";
import { createSlice } from "../../slices/create.js";
import type { SliceSpec } from "../../slices/spec.js";
import { beginAction } from "../../slices/swap/suspend.js";
import { updateSlice } from "../../slices/update.js";
import { readRecord, type Slice } from "../../store/records.js";

export type Task = Readonly<{ config: Config; peer: Peer; request: AgentRequest }>;

export function carryOut({ config, peer, request }: Task): AgentReply {
  try {
    return { key: perform(config, peer, request)?.key ?? null };
  } catch (error) {
    return refusalOf(error);
  }
}

function perform(config: Config, peer: Peer, request: AgentRequest): Slice | undefined {
  if ("create" in request) return createSlice(config, specOf(peer, request.create));
  if ("swap" in request)
    return beginAction(config, ownSlice(config, peer, request.swap.key), request.swap.action);
  const { key, request: settings, lifted } = request.update;
  const slice = ownSlice(config, peer, key);
  return updateSlice(config, { ...slice, isUnprivileged: true }, settings, lifted);
}

function specOf(
  peer: Peer,
  { name, request, gpus, pinningDevice, container }: CreateRequest,
): SliceSpec {
  const { uid } = peer;
  const user = userOf(uid, request.user);
  const ownNamespace = namespaceOf(process.pid, "pid");
  if (container && namespaceOf(peer.pid, "pid") !== ownNamespace) {
    const problem = "the engine runs in another PID namespace than the agent";
    throw new SliceError("NOT_PERMITTED", problem, "start the container from the host");
  }
  const holder = holderOf(container?.pid ?? peer.pid, uid);
  const pidNamespace = container && namespaceOf(holder.pid, "pid");
  const engine = container?.engine ?? "run";
  return {
    kind: container ? "container" : "command",
    request,
    user,
    isUnprivileged: true,
    gpus,
    findPinningDevice: () => pinningDevice,
    injection: { into: "nothing-yet" },
    // The caller hides the GPUs itself. This only makes the queue wait for it (rootless-hiding.ts).
    ...(container && { hiding: { pid: holder.pid, rootfs: "/", minors: [] } }),
    owner: {
      engine,
      id: container?.id ?? `${engine}-${holder.pid}`,
      scope: `uid ${uid}, process ${holder.pid} started at ${holder.startTicks}`,
      name,
      uid,
      holders: [holder],
      pidNamespace: pidNamespace === ownNamespace ? undefined : pidNamespace,
      selinuxLabel: container?.selinuxLabel,
    },
  };
}

/** A uid with no account is refused: each of a user's subordinate uids would have a quota of its own. */
function userOf(uid: number, claimed: string | undefined): string {
  const user = accountNameOf(uid);
  if (user === undefined) {
    const problem = `uid ${uid} has no account on this host, so no slice can be charged to it`;
    throw new SliceError("NOT_PERMITTED", problem, "run this as a user that `getent passwd` knows");
  }
  if (claimed === undefined || claimed === user) return user;
  const problem = `only root may charge a slice to another user, and this is ${quote(user)}`;
  throw new SliceError("NOT_PERMITTED", problem, "leave the user out of the request");
}

function holderOf(pid: number, uid: number): ProcessId {
  const holder = identify(pid);
  // The last check shows that the PID was not reused between the other two.
  if (holder && belongsTo(pid, uid) && isRunning(holder)) return holder;
  const problem = `process ${pid} has ended, or is not yours`;
  throw new SliceError("NOT_PERMITTED", problem, "a slice must be for a process of your own");
}

function ownSlice(config: Config, { uid }: Peer, key: string): Slice {
  const slice = readRecord(config.stateDir, key);
  if ("unusable" in slice)
    throw new SliceError("NOT_FOUND", `no slice has the key ${key}`, "`gpuslice ps` lists them");
  if (slice.uid === uid) return slice;
  const problem = `${quote(slice.name)} is not a slice that you started without root`;
  throw new SliceError("NOT_PERMITTED", problem, "only root can change it, so use sudo");
}
