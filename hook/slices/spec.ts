// What an integration tells `createSlice` about its container, command or job.
import type { MountTarget } from "../inject/attach.js";
import type { Program } from "../inject/loader.js";
import type { ProcessId } from "../linux/processes.js";
import type { Workload } from "../policy/decide.js";
import type { Owner } from "../store/records.js";

/** How the limiter gets into the slice's processes. */
export type Injection =
  /** Mounted into a container that has not started its program yet. */
  | (MountTarget & Readonly<{ into: "container"; rootfs: string; program: Program }>)
  /** Mounted into a new mount namespace of this process, which then executes the program. */
  | (Pick<MountTarget, "loginVariables"> & Readonly<{ into: "new-namespace"; program: Program }>)
  /** Through LD_PRELOAD, for a user who cannot mount. Such a slice is not stored on the host. */
  | Readonly<{ into: "environment"; self: ProcessId }>
  /** Later, with `attachSlice`: Slurm starts a job's tasks one by one. */
  | Readonly<{ into: "nothing-yet" }>;

export type SliceSpec = Workload & Readonly<{ owner: Owner; injection: Injection }>;
