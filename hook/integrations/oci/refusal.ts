// Shows the user why a container was refused. crun drops a hook's stderr, and runc wraps it in a
// long message of its own, so the reason is written where the engine reads the runtime's errors.
import { lstatSync, readlinkSync, renameSync, writeFileSync, writeSync } from "node:fs";
import { openStandardErrorOf } from "../../linux/descriptors.js";
import { commandLineOf } from "../../linux/processes.js";

export function tellRuntimeCaller(containerId: string, message: string): void {
  try {
    const args = commandLineOf(process.ppid);
    // crun runs from a copy of itself in memory, "/memfd:crun_cloned:/proc/self/exe".
    const names = [readlinkSync(`/proc/${process.ppid}/exe`), args[0] ?? ""];
    const runtime = /(?:^|\/|memfd:)(runc|crun)(?:_cloned|[^/\n]*$)/m.exec(names.join("\n"))?.[1];
    if (runtime === undefined) return;
    const log = optionValue(args, "--log");
    const isJson = optionValue(args, "--log-format") === "json";
    if (isJson && log?.startsWith("/") && log.includes(containerId)) replaceLog(log, message);
    else if (runtime === "crun") {
      writeSync(openStandardErrorOf(process.ppid), `${message}\n`);
    }
  } catch {
    // The message still goes to standard error and to the host's log.
  }
}

function optionValue(args: readonly string[], option: string): string | undefined {
  const at = args.findIndex((arg) => arg === option || arg.startsWith(`${option}=`));
  return args[at] === option ? args[at + 1] : args[at]?.slice(option.length + 1);
}

/**
 * containerd shows the last error in the container's log, and Podman reads that log as one
 * document. Once the file is replaced, the runtime's own vaguer line goes to the old one.
 */
function replaceLog(path: string, message: string): void {
  if (lstatSync(path, { throwIfNoEntry: false })?.isFile() === false) return;
  const line = JSON.stringify({ level: "error", msg: message, time: new Date().toISOString() });
  const draft = `${path}.gpuslice-${process.pid}`;
  writeFileSync(draft, `${line}\n`, { flag: "wx", mode: 0o644 });
  renameSync(draft, path);
}
