import { writeSync } from "node:fs";
import { exitStatusOf, hasErrno, messageOf } from "./errors.js";
import { inert } from "./text.js";

async function main(args: readonly string[]): Promise<void> {
  // A reader that has seen enough, such as `head`, is no failure.
  process.stdout.on("error", (error) => process.exit(hasErrno(error, "EPIPE") ? 0 : 1));
  const { runCli } = await import("./cli.js");
  await runCli(args);
}

main(process.argv.slice(2)).catch((error: unknown) => {
  process.exitCode = exitStatusOf(error);
  writeSync(2, `gpuslice: ${messageOf(error).split("\n").map(inert).join("\n")}\n`);
});
