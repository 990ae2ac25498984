// The executable carries two programs. Every GPU container waits for the hook, so that is one of
// them, small and compiled ahead. The other is the whole command line.
import { Script } from "node:vm";
import { readAsset } from "./base/assets.js";
import { type HookCall, parseHookCall } from "./integrations/oci/hook-call.js";

type Program = (load: NodeJS.Require, hookCall: HookCall | undefined) => void;

// Node opens its debugger on SIGUSR1 unless the signal has a listener.
process.on("SIGUSR1", () => undefined);

const hookCall = parseHookCall(process.argv.slice(2));
const filename = hookCall ? "main-hook.js" : "main-cli.js";
const source = readAsset(filename).toString();
const script = new Script(source, { filename, cachedData: readAsset(`${filename}.cache`) });
(script.runInThisContext() as Program)(require, hookCall);
