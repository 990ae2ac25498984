// `gpuslice run`: puts this process in a slice, for the command that it then executes.
import { existsSync, readdirSync } from "node:fs";
import { SliceError } from "../../base/errors.js";
import { SLICE_DIR } from "../../inject/layout.js";
import { canMount, isHostRoot } from "../../linux/privileges.js";
import { identifySelf, readProcFile } from "../../linux/processes.js";
import { ownUserName } from "../../linux/users.js";
import type { Config } from "../../policy/config.js";
import { selectionOf } from "../../policy/demand.js";
import { type Request, withSliceSettings } from "../../policy/request/request.js";
import { pinningDeviceAt } from "../../policy/swap-support.js";
import type { Gpu } from "../../policy/types.js";
import { createSlice } from "../../slices/create.js";

export type RunOptions = Readonly<{
  request: Request;
  /** "auto", "auto:N", or indexes or UUIDs separated by commas. */
  gpus: string | undefined;
  name: string;
  command: string;
  /** Called with the reason why the slice waits, whenever that changes. */
  onWait: (reason: string) => void;
}>;

/** Returns whether the slice is reserved on the host, which takes root or the agent. */
export function enterSlice(config: Config, options: RunOptions): boolean {
  const { name, command, onWait } = options;
  const self = identifySelf();
  refuseNesting();
  const { names, request } = withGpusOption(options, config);
  const isAuto = "count" in selectionOf({ kind: "command", request }, config).select;
  const variablesFor = (gpus: readonly Gpu[]): Record<string, string> =>
    cudaVariables(isAuto ? gpus.map(({ uuid }) => uuid) : names);
  const program = { command, searchPath: process.env.PATH ?? "", directory: process.cwd() };
  const isPrivileged = canMount();
  const slice = createSlice(config, {
    kind: "command",
    request,
    user: userOf(request),
    isUnprivileged: !isHostRoot(),
    gpus: { names },
    findPinningDevice: () =>
      readdirSync("/dev")
        .map((node) => pinningDeviceAt(`/dev/${node}`))
        .find(Boolean),
    injection: isPrivileged
      ? { into: "new-namespace", program, variablesFor, onWait }
      : { into: "environment", self, onWait },
    owner: {
      engine: "run",
      id: `run-${self.pid}`,
      scope: String(self.startTicks),
      name,
      holders: [self],
    },
  });
  if (!slice)
    throw new SliceError(
      "BAD_USAGE",
      "no limit was given",
      "add --memory, --compute, --weight or --priority",
    );
  delete process.env.CUDA_VISIBLE_DEVICES;
  Object.assign(process.env, variablesFor(slice.gpus));
  return isPrivileged || slice.uid !== undefined;
}

/** `auto` chooses among the GPUs that CUDA would see. A list overrides the host's default choice. */
function withGpusOption(
  { request, gpus }: RunOptions,
  config: Config,
): { names: string[]; request: Request } {
  const isAuto = /^\s*auto/i.test(gpus ?? "");
  const list = (
    (isAuto ? undefined : gpus?.replace(/^\s*device=/i, "")) ??
    process.env.CUDA_VISIBLE_DEVICES ??
    "all"
  ).trim();
  const names = list === "" ? [] : list.split(",").map((each) => each.trim());
  if (gpus === undefined || (!isAuto && !config.default.select)) return { names, request };
  const text = isAuto ? gpus : "all";
  return {
    names,
    request: withSliceSettings(request, [{ source: "--gpus", setting: "gpus", text }]),
  };
}

function userOf({ user }: Request): string {
  const caller = ownUserName();
  if (user === undefined || user === caller || isHostRoot()) return user ?? caller;
  throw new SliceError(
    "NOT_PERMITTED",
    "only root may charge a slice to another user",
    "leave --user out",
  );
}

function refuseNesting(): void {
  const isLimited = readProcFile(process.pid, "maps")?.includes("/libgpuslice.so");
  if (!isLimited && !existsSync(`${SLICE_DIR}/limits`)) return;
  const problem = "this already runs in a slice, and slices do not nest";
  throw new SliceError("BAD_USAGE", problem, "run the command by itself to share this one");
}

/** Makes CUDA use the slice's GPUs, since the limiter refuses memory on any other. */
function cudaVariables(names: readonly string[]): Record<string, string> {
  if (names.includes("all")) return {};
  // By default, CUDA does not number GPUs as nvidia-smi does.
  const hasIndex = names.some((name) => /^\d+$/.test(name));
  return {
    CUDA_VISIBLE_DEVICES: names.join(","),
    ...(hasIndex && { CUDA_DEVICE_ORDER: "PCI_BUS_ID" }),
  };
}
