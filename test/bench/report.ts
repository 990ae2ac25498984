/**
 * Times `gpuslice report` over a history of made-up slices, and measures its peak memory. Needs GNU
 * time, and no root. Run it after a build: npx tsx test/bench/report.ts [SLICES]
 */
import { spawnSync } from "node:child_process";
import { randomBytes, randomInt, randomUUID } from "node:crypto";
import * as fs from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { GIB, MIB } from "../../hook/base/units.js";
import { formatTable } from "../../hook/cli/table.js";
import type { Entry } from "../../hook/policy/history/entry.js";
import { makeScratchDir } from "../support/machine.js";
import { GPUSLICE } from "../support/paths.js";

const SLICES = Number(process.argv[2] ?? 1_000_000);
const SEGMENT_LINES = 2500; // about 1 MiB
const UUIDS = Array.from({ length: 8 }, () => `GPU-${randomUUID()}`);

/** A Docker container of one of 200 users. One in ten has two GPUs, and one in ten was resized. */
function entry(number: number): Entry {
  const createdMs = Date.now() - (SLICES - number + 1000) * 30_000;
  const startMs = createdMs + (number % 5 === 0 ? randomInt(600_000) : 0);
  const endMs = startMs + randomInt(1000, 7_200_000);
  const indexes = [number % 8, ...(number % 10 === 0 ? [(number + 1) % 8] : [])];
  const gpus = indexes.map((index) => ({
    ...{ uuid: UUIDS[index] ?? "", index, limitBytes: randomInt(1, 80) * GIB },
    ...(number % 10 === 1 && { earlierLimits: [[startMs + 500, 8 * GIB] as const] }),
    selfReported: {
      peakBytes: randomInt(512) * 2 * MIB,
      busyMs: randomInt(endMs - startMs),
      refusals: 0,
    },
  }));
  const hex = randomBytes(40).toString("hex");
  return {
    ...{ version: 1, key: hex.slice(0, 8), engine: "docker", id: hex.slice(8, 72) },
    ...{ name: `train-${hex.slice(72)}`, user: `user${randomInt(200)}` },
    ...{ createdMs, startMs, endMs, end: "released", gpus },
  };
}

const historyDir = makeScratchDir();
const config = join(historyDir, "config.json");

function measure(options: string): string[] {
  const script = `command time -f "%e %U %S %M" "$0" --config "$1" report ${options} | wc -l`;
  const { stdout, stderr } = spawnSync("bash", ["-c", script, GPUSLICE, config], {
    encoding: "utf8",
  });
  if (!/^[\d. ]+\n$/.test(stderr)) throw new Error(stderr);
  const [wall = NaN, user = NaN, system = NaN, kib = NaN] = stderr.split(" ").map(Number);
  return [
    options,
    stdout.trim(),
    wall.toFixed(1),
    (user + system).toFixed(1),
    ((kib * 1024) / 1e6).toFixed(0),
  ];
}

try {
  fs.writeFileSync(config, JSON.stringify({ historyDir, stateDir: join(historyDir, "state") }));
  let bytes = 0;
  for (let first = 0; first < SLICES; first += SEGMENT_LINES) {
    const length = Math.min(SEGMENT_LINES, SLICES - first);
    const segment = gzipSync(
      Array.from({ length }, (_, at) => `${JSON.stringify(entry(first + at))}\n`).join(""),
    );
    const number = String(first / SEGMENT_LINES + 1).padStart(8, "0");
    fs.writeFileSync(join(historyDir, `${number}.jsonl.gz`), segment);
    bytes += segment.length;
  }
  console.log(`${SLICES} made-up slices take ${Math.round(bytes / MIB)} MiB.`);
  const runs = ["--by user", "--by gpu", "--by slice --json", "--by slice --csv", "--by slice"];
  console.log(
    formatTable([["OPTIONS", "LINES", "SECONDS", "CPU SECONDS", "PEAK MB"], ...runs.map(measure)]),
  );
} finally {
  fs.rmSync(historyDir, { recursive: true });
}
