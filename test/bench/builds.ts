/**
 * Compares this build's overheads with those of other gpuslice executables, under real runc on the
 * simulated driver. Run it as root after a build: npx tsx test/bench/builds.ts EXECUTABLE...
 */
import { execFileSync } from "node:child_process";
import { rmSync } from "node:fs";
import { join, resolve } from "node:path";
import { formatTable } from "../../hook/cli/table.js";
import type { BundleOptions } from "../support/bundle.js";
import { Container } from "../support/container.js";
import { Host } from "../support/host.js";
import { GPUSLICE, ROOT } from "../support/paths.js";
import { addFile } from "../support/rootfs.js";
import { median } from "./figures.js";

const ROUNDS = 301;

/** The rootfs's own /bin/true is static, so it would not load the limiter. */
function addSpawn(_: unknown, rootfs: string): void {
  const source = join(ROOT, "test/gpu/programs/spawn.c");
  execFileSync("cc", ["-O2", "-D_GNU_SOURCE", "-o", join(rootfs, "usr/bin/spawn"), source]);
  rmSync(join(rootfs, "usr/bin/true"));
  addFile(rootfs, "/bin/true");
}

/** One round's figures, in the order of the table's columns. */
async function round(container: Container): Promise<number[]> {
  const beganMs = performance.now();
  await container.start();
  const startMs = performance.now() - beganMs;
  const { us } = JSON.parse(await container.must(["sh", "-c", "echo | spawn"]));
  await container.remove();
  return [startMs, us];
}

const builds = [GPUSLICE, ...process.argv.slice(2).map((path) => resolve(path))];
const setUps: [string, BundleOptions][] = [
  ["no hook", { hooks: false }],
  ...builds.map((executable): [string, BundleOptions] => [executable, { executable }]),
];
const hosts = await Promise.all(setUps.map(() => Host.start({ gpus: 1 })));
try {
  const contenders = setUps.map(([name, options], at) => ({
    name,
    container: new Container(hosts[at], { ...options, request: { memory: "2g" }, edit: addSpawn }),
    rounds: [] as number[][],
  }));
  for (let done = 0; done < ROUNDS; done++) {
    const first = done % contenders.length;
    for (const { container, rounds } of [...contenders.slice(first), ...contenders.slice(0, first)])
      rounds.push(await round(container));
  }
  console.log(`Simulated driver; medians of ${ROUNDS} interleaved rounds.`);
  console.log(
    formatTable([
      ["BUILD", "CONTAINER START, ms", "/bin/true, µs"],
      ...contenders.map(({ name, rounds }) => [
        name,
        ...[0, 1].map((at) => median(rounds.map((figures) => figures[at])).toFixed(1)),
      ]),
    ]),
  );
} finally {
  for (const host of hosts) await host.stop();
}
