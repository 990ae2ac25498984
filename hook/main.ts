import { writeSync } from "node:fs";
import { runHook, STAGES } from "./engines/hook.js";
import { exitStatusOf, reportOf } from "./errors.js";
import { noteInheritedDescriptors } from "./linux/exec.js";

async function main(args: readonly string[]): Promise<void> {
  // Every container waits for the hook, and loading yargs would take longer than all it does.
  const hasConfig = args[0] === "--config";
  const [command, word, ...rest] = hasConfig ? args.slice(2) : args;
  const stage = STAGES.find((known) => known === word);
  if (command === "hook" && stage && rest.length === 0) {
    runHook(stage, hasConfig ? args[1] : undefined);
    return;
  }
  noteInheritedDescriptors();
  const { runCli } = await import("./cli.js");
  await runCli(args);
}

main(process.argv.slice(2)).catch((error: unknown) => {
  process.exitCode = exitStatusOf(error);
  writeSync(2, `${reportOf(error)}\n`);
});
