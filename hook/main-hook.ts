import type { HookCall } from "./engines/hook-call.js";
import { runHook } from "./engines/hook.js";
import { reportFailure } from "./errors.js";

declare const hookCall: HookCall; // from main.ts

try {
  runHook(hookCall);
} catch (error) {
  reportFailure(error);
}
process.exit(); // quicker than letting Node take its threads down in order
