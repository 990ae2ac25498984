// What a user may ask of the agent (oci-config/agent-request.schema.json), and what it answers.
// Any local user can send any bytes. A request names no user, path, cgroup or namespace: the agent
// takes those from the kernel.
import validate from "schema:agent-request";
import type schema from "../../oci-config/agent-request.schema.json";
import { type ErrorCode, messageOf, SliceError } from "../base/errors.js";
import { quote } from "../base/text.js";
import { formatBytes, KIB } from "../base/units.js";
import type { GivenGpus } from "./demand.js";
import type { Liftable } from "./grants.js";
import { type Request, withSliceSettings } from "./request/request.js";
import type { PinningDevice } from "./swap-support.js";

export const MAX_REQUEST_BYTES = 16 * KIB;

/** A setting that is added to Request and not to the schema fails to compile here. The agent would refuse it. */
export type SettingsInSchema = Pick<
  (typeof schema)["definitions"]["request"]["properties"],
  Exclude<keyof Request, `${string}Source`>
>;

export type CreateRequest = Readonly<{
  name: string;
  request: Request;
  gpus: Omit<GivenGpus, "areUnused">;
  pinningDevice?: PinningDevice | undefined;
  container?:
    | Readonly<{
        engine: string;
        id?: string | undefined;
        pid: number;
        selinuxLabel?: string | undefined;
      }>
    | undefined;
}>;

export type UpdateRequest = Readonly<{
  key: string;
  request: Request;
  lifted: readonly Liftable[];
}>;

export type SwapRequest = Readonly<{ key: string; action: "suspend" | "resume" }>;

export type AgentRequest = Readonly<
  { create: CreateRequest } | { update: UpdateRequest } | { swap: SwapRequest }
>;

/** The caller reads the rest from the slice's record. A null key says that no slice is needed. */
export type AgentReply = Readonly<
  { key: string | null } | { error: Readonly<{ code: ErrorCode; problem: string; remedy: string }> }
>;

/** Throws nothing but a SliceError. */
export function parseAgentRequest(line: Buffer): AgentRequest {
  if (line.length > MAX_REQUEST_BYTES)
    throw badRequest(`is over ${formatBytes(MAX_REQUEST_BYTES)}`);
  let value: unknown;
  try {
    value = JSON.parse(line.toString());
  } catch {
    throw badRequest("is not JSON");
  }
  if (!validate(value)) {
    const { instancePath = "", message = "", params = {} } = validate.errors?.[0] ?? {};
    const path = [instancePath, params.additionalProperty ?? []].flat().join("/");
    throw badRequest(`is not valid at ${quote(path)} (${message})`);
  }
  const parsed = value as AgentRequest;
  if ("swap" in parsed) return parsed;
  withSliceSettings(("create" in parsed ? parsed.create : parsed.update).request, []); // as a whole
  return parsed;
}

function badRequest(why: string): SliceError {
  const remedy = "if gpuslice has been upgraded, ask the administrator to restart the agent";
  return new SliceError("BAD_REQUEST", `the request to the agent ${why}`, remedy);
}

export function refusalOf(error: unknown): AgentReply {
  const { code, problem, remedy } =
    error instanceof SliceError
      ? error
      : new SliceError(
          "HOST_FAULT",
          `the agent failed (${messageOf(error)})`,
          "try again, or ask the administrator to run `gpuslice doctor`",
        );
  return { error: { code, problem, remedy } };
}
