// What an integration tells `createSlice` about its container, command or job.
import type { MountTarget } from "../inject/attach.js";
import type { Program } from "../inject/loader.js";
import type { ProcessId } from "../linux/processes.js";
import type { Workload } from "../policy/demand.js";
import type { PinningDevice } from "../policy/swap-support.js";
import type { Gpu } from "../policy/types.js";
import type { Hiding, Owner } from "../store/records.js";

/** How the limiter gets into the slice's processes. */
export type Injection =
  /** Mounted into a container that has not started its program yet. */
  | (MountTarget & Readonly<{ into: "container"; rootfs: string; program: Program }>)
  /** Mounted into a new mount namespace of this process, which then executes the program. */
  | Readonly<{
      into: "new-namespace";
      program: Program;
      /** The variables that show the program its GPUs. */
      variablesFor: (gpus: readonly Gpu[]) => Record<string, string>;
      onWait: (reason: string) => void;
    }>
  /** Through LD_PRELOAD, for a user who cannot mount. Only the agent can store such a slice. */
  | Readonly<{ into: "environment"; self: ProcessId; onWait: (reason: string) => void }>
  /** Later: Slurm starts a job's tasks one by one, and a user who asked the agent injects it. */
  | Readonly<{ into: "nothing-yet" }>;

export type SliceSpec = Workload &
  Readonly<{
    owner: Owner;
    injection: Injection;
    /** For a container, whose other GPUs are hidden once its own are chosen. */
    hiding?: Hiding;
    /** Called only if it is meant to swap. */
    findPinningDevice?: () => PinningDevice | undefined;
  }>;
