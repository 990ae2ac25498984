// Loads node:child_process on first use. It brings Node's streams and sockets with it, which takes
// milliseconds, and most calls of the hook need none of them.
import type * as ChildProcess from "node:child_process";

export function childProcess(): typeof ChildProcess {
  return process.getBuiltinModule("node:child_process");
}
