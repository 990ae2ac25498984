import { expect, test } from "vitest";
import { GIB, MIB } from "../../../hook/base/units.js";
import type { DriverReport } from "../../../hook/gpu/report.js";
import { DEFAULT_CONFIG } from "../../../hook/policy/config.js";
import { holdingsOf } from "../../../hook/slices/swap/holdings.js";
import type { Slice } from "../../../hook/store/records.js";
import { scratchDir } from "../scratch.js";

const GPU = { uuid: "GPU-a", index: 0, totalBytes: 40 * GIB, usableBytes: 40 * GIB };
const SLICES = [
  { key: "swaps", gpus: [{ ...GPU, memoryBytes: 20 * GIB }], swap: { allowances: {} } },
  { key: "reserved", gpus: [{ ...GPU, memoryBytes: 4 * GIB }] },
  { key: "unlimited", gpus: [{ ...GPU, memoryBytes: null }] },
] as unknown as Slice[];

function holdings(usedGib: number, processes: [key: string, gib: number][], reservedBytes = 0) {
  const memoryByPid = new Map(processes.map(([, gib], pid) => [pid, gib * GIB]));
  const report = { readings: [{ gpu: GPU, usedBytes: usedGib * GIB, memoryByPid }] };
  const config = {
    ...DEFAULT_CONFIG,
    stateDir: scratchDir(),
    reservedMemory: { bytes: reservedBytes },
  };
  const keyOf = (pid: number) => processes[pid][0];
  return holdingsOf(config, report as unknown as DriverReport, SLICES, keyOf).get(GPU.uuid);
}

test("use outside any limit is that of strangers, of slices with no limit, and over a limit", () => {
  const found = holdings(18, [
    ["swaps", 10],
    ["reserved", 5],
    ["unlimited", 2],
    ["stranger", 1],
  ]);
  expect(found).toMatchObject({ outsideBytes: 4 * GIB, unattributedBytes: 0 });
  expect(found.heldBytes.get("swaps")).toBe(10 * GIB);
});

test("shared memory that the driver counts twice is held once", () => {
  const found = holdings(12, [
    ["swaps", 10],
    ["swaps", 8],
  ]);
  expect([found.heldBytes.get("swaps"), found.outsideBytes]).toEqual([12 * GIB, 0]);
});

test("reservedMemory covers the contexts' overhead, and no other unattributed memory", () => {
  expect(holdings(11, [["swaps", 10]]).unattributedBytes).toBe(GIB - 8 * MIB);
  expect(holdings(11, [["swaps", 10]], 2 * GIB).unattributedBytes).toBe(GIB - 16 * MIB);
});

test("room is left for the contexts' overhead, also when the driver's figures do not show it", () => {
  const processes: [string, number][] = [
    ["swaps", 10],
    ["reserved", 4],
    ["unlimited", 1],
  ];
  // The card's figure was read before the reservation allocated, and the processes' after.
  expect(holdings(11, processes).overheadBytes).toBe(24 * MIB);
  expect(holdings(11, processes, 10 * MIB).overheadBytes).toBe(14 * MIB);
  expect(holdings(11, processes, GIB).overheadBytes).toBe(0);
});

test("and for the first context of each slice that does not swap", () => {
  expect(holdings(10, [["swaps", 10]]).overheadBytes).toBe(24 * MIB);
});
