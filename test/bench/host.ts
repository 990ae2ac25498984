/**
 * Times the host's side under real runc, on the simulated driver: `hook prestart` beside
 * `node -e 0`, and `ps`. Run it as root after a build: npx tsx test/bench/host.ts [ROUNDS]
 */
import { readFileSync, rmSync } from "node:fs";
import { formatTable } from "../../hook/cli/table.js";
import type { Spec } from "../support/bundle.js";
import { Container } from "../support/container.js";
import { Host } from "../support/host.js";
import { GPUSLICE } from "../support/paths.js";
import { quantile } from "./figures.js";

const ROUNDS = Number(process.argv[2] ?? 21);
const REQUEST = { memory: "700m", compute: "1%" };

const host = await Host.start({ gpus: 1 });
const samples = `${host.dir}/samples`;

/** Shell text that runs each command, and adds a line of their times in microseconds. */
function timed(...commands: string[]): string {
  const now = "${EPOCHREALTIME/./}";
  const steps = commands.map((command) => `t=${now}; ${command}; line+="$((${now} - t)) ";`);
  return `set -e; line=; ${steps.join(" ")} echo $line >> ${samples}`;
}

/** Each command's milliseconds at the first quartile, the median and the third. */
async function measure(round: () => Promise<unknown>): Promise<number[][]> {
  rmSync(samples, { force: true });
  for (let done = 0; done < ROUNDS; done++) await round();
  const rows = readFileSync(samples, "utf8").trim().split("\n");
  const columns = (rows[0] ?? "")
    .split(" ")
    .map((_, at) => rows.map((row) => Number(row.split(" ")[at])));
  return columns.map((column) => [0.25, 0.5, 0.75].map((part) => quantile(column, part) / 1000));
}

async function prestart(): Promise<number[][]> {
  const script = timed(`${process.execPath} -e 0 </dev/null`, `${GPUSLICE} hook prestart`);
  const edit = (spec: Spec) => {
    spec.hooks.prestart = [{ path: "/bin/bash", args: ["bash", "--norc", "-c", script], env: [] }];
  };
  const container = new Container(host, { request: REQUEST, edit });
  return measure(async () => {
    await container.start();
    await container.remove();
  });
}

async function ps(): Promise<number[]> {
  const script = timed(`${GPUSLICE} ps >/dev/null`);
  return (await measure(() => host.must(["bash", "--norc", "-c", script])))[0] ?? [];
}

let running = 0;

/** Each neighbour has a process that holds GPU memory, for `ps` to find. */
async function fillTo(count: number): Promise<void> {
  const args = ["gpu-client", "context 0 bare", "alloc 2m", "hold"];
  for (; running < count; running++) await Container.start(host, { request: REQUEST, args });
}

function row(what: string, times: number[] = [], against: string, base: number[] = []): string[] {
  const show = ([low, median, high]: number[]) =>
    `${median?.toFixed(1)} (${low?.toFixed(1)} to ${high?.toFixed(1)})`;
  return [
    what,
    show(times),
    against,
    show(base),
    ((times[1] ?? NaN) / (base[1] ?? NaN)).toFixed(2),
  ];
}

try {
  const [nodeAlone, first] = await prestart();
  await fillTo(10);
  const ten = await ps();
  await fillTo(99);
  const [nodeBeside, hundredth] = await prestart();
  await fillTo(100);
  const hundred = await ps();
  console.log(`Simulated driver; median and quartiles of ${ROUNDS} rounds, in ms.`);
  console.log(
    formatTable([
      ["WHAT", "TIME", "AGAINST", "TIME", "RATIO"],
      row("prestart, 1 slice", first, "node -e 0", nodeAlone),
      row("prestart, 100 slices", hundredth, "node -e 0", nodeBeside),
      row("ps, 100 slices", hundred, "ps, 10 slices", ten),
    ]),
  );
} finally {
  await host.stop();
}
