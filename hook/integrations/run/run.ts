// `gpuslice run`: puts this process in a slice, for the command that it then executes.
import { existsSync } from "node:fs";
import { SliceError } from "../../base/errors.js";
import { SLICE_DIR } from "../../inject/layout.js";
import { canMount } from "../../linux/privileges.js";
import { identify, readProcFile } from "../../linux/processes.js";
import type { Config } from "../../policy/config.js";
import type { Request } from "../../policy/request/request.js";
import { createSlice } from "../../slices/create.js";

export type RunOptions = Readonly<{
  request: Request;
  /** Indexes or UUIDs, separated by commas. */
  gpus: string | undefined;
  name: string;
  command: string;
}>;

/** Returns whether the slice is reserved on the host, which takes root. */
export function enterSlice(config: Config, { request, gpus, name, command }: RunOptions): boolean {
  const self = identify(process.pid);
  if (!self) throw new SliceError("HOST_FAULT", "/proc is not this process's", "mount it");
  refuseNesting();
  const list = (gpus ?? process.env.CUDA_VISIBLE_DEVICES ?? "all").trim();
  const names = list === "" ? [] : list.split(",").map((each) => each.trim());
  const program = { command, searchPath: process.env.PATH ?? "", directory: process.cwd() };
  const variables = variablesToShow(names);
  const isPrivileged = canMount();
  const slice = createSlice(config, {
    kind: "command",
    request,
    gpus: { names },
    injection: isPrivileged
      ? { into: "new-namespace", program, loginVariables: variables }
      : { into: "environment", self },
    owner: {
      engine: "run",
      id: `run-${self.pid}`,
      scope: String(self.startTicks),
      name,
      holders: [self],
    },
  });
  if (!slice)
    throw new SliceError("BAD_USAGE", "no limit was given", "add --memory, --compute or --weight");
  delete process.env.CUDA_VISIBLE_DEVICES;
  Object.assign(process.env, variables);
  return isPrivileged;
}

function refuseNesting(): void {
  const isLimited = readProcFile(process.pid, "maps")?.includes("/libgpuslice.so");
  if (!isLimited && !existsSync(`${SLICE_DIR}/limits`)) return;
  const problem = "this already runs in a slice, and slices do not nest";
  throw new SliceError("BAD_USAGE", problem, "run the command by itself to share this one");
}

/** Makes CUDA use the slice's GPUs, since the limiter refuses memory on any other. */
function variablesToShow(names: readonly string[]): Record<string, string> {
  if (names.includes("all")) return {};
  // By default, CUDA does not number GPUs as nvidia-smi does.
  const hasIndex = names.some((name) => /^\d+$/.test(name));
  return {
    CUDA_VISIBLE_DEVICES: names.join(","),
    ...(hasIndex && { CUDA_DEVICE_ORDER: "PCI_BUS_ID" }),
  };
}
