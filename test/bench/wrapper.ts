// The time that the runtime wrapper adds to an engine's call: `npx tsx test/bench/wrapper.ts`.
// The real runtime is /bin/true, so that its own spread does not hide the difference.
import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { cpus, tmpdir } from "node:os";
import { join } from "node:path";
import { NATIVE } from "../support/paths.js";
import { quantile } from "./figures.js";

const ROUNDS = 1000;
const RUNTIME = "/bin/true";

const dir = fs.mkdtempSync(join(tmpdir(), "gpuslice-bench-"));
const wrapper = join(dir, "gpuslice-runtime");
const create = ["--root", dir, "--log-format", "json", "create", "--bundle", dir, "id"];
const list = <T>(count: number, make: (index: number) => T): T[] =>
  Array.from({ length: count }, (_, index) => make(index));

/** About the size and shape of Docker's, most of which is its seccomp profile. */
function config(variables: number, annotations = {}): string {
  return JSON.stringify({
    process: { env: list(variables, (index) => `VARIABLE_${index}=${"x".repeat(40)}`) },
    mounts: list(20, (index) => ({ destination: `/mount/${index}`, source: `/source/${index}` })),
    annotations,
    linux: { seccomp: { syscalls: [{ names: list(500, (index) => `system_call_${index}`) }] } },
  });
}

function milliseconds(program: string, args: string[], text: string): number {
  fs.writeFileSync(join(dir, "config.json"), text);
  const start = performance.now();
  execFileSync(program, args, { stdio: "ignore" });
  return performance.now() - start;
}

function measure(call: string, args: string[], text: string) {
  const added = list(
    ROUNDS,
    () => milliseconds(wrapper, args, text) - milliseconds(RUNTIME, args, text),
  );
  const at = (fraction: number) => quantile(added, fraction).toFixed(2);
  const configKiB = Math.round(text.length / 1024);
  return { call, configKiB, "median ms": at(0.5), quartiles: `${at(0.25)} to ${at(0.75)}` };
}

try {
  fs.copyFileSync(join(NATIVE, "gpuslice-runtime"), wrapper);
  fs.writeFileSync(`${wrapper}.conf`, `runtime=${RUNTIME}\nhook=${RUNTIME}\n`);
  console.log(`Time added by the wrapper, over ${ROUNDS} interleaved pairs, on ${cpus()[0].model}`);
  console.table([
    measure("start, exec, kill, delete", ["start", "id"], config(30)),
    measure("create, no GPU", create, config(30)),
    measure("create, no GPU, 2,000 variables", create, config(2000)),
    measure("create, with a request", create, config(30, { "gpuslice.memory": "8g" })),
  ]);
} finally {
  fs.rmSync(dir, { recursive: true });
}
