import type { HookCall } from "./hook-call.js";
import { runHook } from "./hook.js";
import { reportFailure } from "../../base/errors.js";

declare const hookCall: HookCall; // from main.ts

try {
  runHook(hookCall);
} catch (error) {
  reportFailure(error);
}
process.exit(); // quicker than letting Node take its threads down in order
