/**
 * How the host's side grows with the number of slices, half of them ended, on the simulated driver.
 * Run it as root after a build: npx tsx test/bench/scale.ts container|run [FEW MANY [ROUNDS]]
 */
import { readFileSync, rmSync } from "node:fs";
import { formatTable } from "../../hook/cli/table.js";
import { startAgent } from "../agent/agent.js";
import type { Spec } from "../support/bundle.js";
import { Crowd, CROWD_MEMORY } from "../support/crowd.js";
import { Host } from "../support/host.js";
import { GPUSLICE } from "../support/paths.js";
import { cpuMs, median } from "./figures.js";

const [kind, ...numbers] = process.argv.slice(2);
if (kind !== "container" && kind !== "run") throw new Error("say `container` or `run`");
const [FEW = 100, MANY = 1000, ROUNDS = 15] = numbers.map(Number);

/** In milliseconds. */
type Sample = Readonly<{ cpu: number; wall: number }>;

const host = await Host.start({ gpus: 1 });
const crowd = new Crowd(host, kind);
const times = `${host.dir}/times`;
const timed = (command: string): string[] => [
  ...["bash", "--norc", "-c"],
  `TIMEFORMAT='%3R %3U %3S'; { time ${command} >/dev/null 2>&3; } 3>&2 2>${times}`,
];

/** `command` runs something that `timed` has wrapped. */
async function sample(command: string[]): Promise<Sample> {
  rmSync(times, { force: true });
  await host.must(command);
  const [wall = NaN, user = NaN, system = NaN] = readFileSync(times, "utf8").split(" ").map(Number);
  return { cpu: 1000 * (user + system), wall: 1000 * wall };
}

async function medianSample(take: () => Promise<Sample>): Promise<Sample> {
  const samples: Sample[] = [];
  while (samples.length < ROUNDS) samples.push(await take());
  const middle = (key: keyof Sample): number => median(samples.map((each) => each[key]));
  return { cpu: middle("cpu"), wall: middle("wall") };
}

async function scrape(): Promise<Sample> {
  const { child, ended } = await startAgent(host);
  const result = await medianSample(async () => {
    const before = cpuMs(child.pid ?? NaN);
    const { wall } = await sample(timed("busybox wget -qO- http://127.0.0.1:9477/metrics"));
    return { cpu: cpuMs(child.pid ?? NaN) - before, wall };
  });
  child.kill();
  await ended;
  return result;
}

/** For a container, the prestart hook alone. The slice that it makes ends at once. */
function start(): Promise<Sample> {
  if (kind === "run") return sample(timed(`${GPUSLICE} run --memory=${CROWD_MEMORY} -- true`));
  const edit = (spec: Spec): void => {
    spec.process.args = ["true"];
    spec.hooks.prestart = [{ path: "/bin/bash", args: timed(`${GPUSLICE} hook prestart`) }];
  };
  return sample(crowd.runc(edit));
}

async function measure(count: number): Promise<Record<string, Sample>> {
  await crowd.fillTo(count);
  await crowd.endHalf();
  const asUser = "setpriv --reuid=1000 --regid=1000 --clear-groups gpuslice";
  const results = {
    ps: await medianSample(() => sample(timed(`${GPUSLICE} ps`))),
    "ps, not root": await medianSample(() => sample(timed(`${asUser} ps`))),
    gpus: await medianSample(() => sample(timed(`${GPUSLICE} gpus`))),
    scrape: await scrape(),
    // It removes the ended slices, so it can be taken only once.
    "first start": await (count === 0 ? medianSample(start) : start()),
    "later starts": await medianSample(start),
  };
  console.error(`measured ${count} slices`);
  return results;
}

try {
  await host.must(["cp", GPUSLICE, "/usr/bin/gpuslice"]);
  host.write("/etc/gpuslice/config.json", JSON.stringify({ guard: "off" }));
  const [none, few, many] = [await measure(0), await measure(FEW), await measure(MANY)];
  const columns = (what: string, key: keyof Sample): string[] => {
    const [base = NaN, small = NaN, large = NaN] = [none, few, many].map((all) => all[what]?.[key]);
    const ratio = (large - base) / MANY / ((small - base) / FEW);
    return [...[base, small, large].map((ms) => ms.toFixed(0)), ratio.toFixed(2)];
  };
  const headings = (name: string) => [`${name} 0`, String(FEW), String(MANY), "RATIO"];
  console.log(`Simulated driver, ${kind} slices; median of ${ROUNDS} rounds, in ms.`);
  console.log(`RATIO is the cost per slice among ${MANY} over that among ${FEW}.`);
  console.log(
    formatTable([
      ["WHAT", ...headings("CPU"), ...headings("WALL")],
      ...Object.keys(none).map((what) => [what, ...columns(what, "cpu"), ...columns(what, "wall")]),
    ]),
  );
} finally {
  await host.stop();
}
