// The entry point of the OCI hook. hook/main.ts runs it without loading the rest of the CLI.
import type { HookCall } from "./hook-call.js";
import { runHook } from "./hook.js";
import { reportFailure } from "../../base/errors.js";
import { exitAtOnce } from "../../linux/exit.js";

declare const hookCall: HookCall; // from hook/main.ts

try {
  runHook(hookCall);
} catch (error) {
  reportFailure(error);
}
exitAtOnce();
