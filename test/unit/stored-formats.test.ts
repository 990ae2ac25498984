// formats/N holds the files of a running slice as version N of the stored format left them. They
// are never regenerated: every later build has to list and resize those slices.
import fc from "fast-check";
import * as fs from "node:fs";
import { describe, expect, test } from "vitest";
import { GIB, MIB } from "../../hook/base/units.js";
import { requestFromOptions as ask } from "../../hook/policy/request/request.js";
import { findSlice } from "../../hook/slices/find.js";
import { readStatus } from "../../hook/slices/status.js";
import { updateSlice } from "../../hook/slices/update.js";
import { listSlices } from "../../hook/store/listing.js";
import { RECORD_VERSION } from "../../hook/store/records.js";
import {
  GPU_LIMITS,
  LIMITS,
  REGION,
  SHARE,
  SLOT,
  SLOT_GPU,
  USAGE,
} from "../../hook/store/region.js";
import { readUsage } from "../../hook/store/usage-file.js";
import { revive as reviveFrom } from "./revive.js";

const FORMATS = `${import.meta.dirname}/formats`;
const revive = (format: string, options = {}) => reviveFrom(`${FORMATS}/${format}`, options);

test("the current format has a sample", () => {
  expect(fs.readdirSync(FORMATS)).toContain(String(Math.max(RECORD_VERSION, REGION.version)));
});

describe.each(fs.readdirSync(FORMATS))("a slice of format %s", (format) => {
  test("is listed", () => {
    const { config, slice } = revive(format);
    expect(slice.state).toBe("active");
    expect(readStatus(config.stateDir, [slice])[0]?.gpus).toMatchObject([
      {
        ...{ limitBytes: 2 * GIB, computePercent: 30, weight: 200, processes: [{ pid: 6 }] },
        ...{ usedBytes: 256 * MIB, peakBytes: 1280 * MIB, refusals: 1, lastRefusedBytes: 4 * GIB },
      },
      { limitBytes: 3 * GIB, usedBytes: 0 },
    ]);
  });

  test("is resized in place, and nothing else in its limits changes", () => {
    const { config, paths, slice } = revive(format);
    const [expected, { ino }] = [fs.readFileSync(paths.limits), fs.statSync(paths.limits)];
    expected.writeBigUInt64LE(BigInt(GIB), LIMITS.gpus + GPU_LIMITS.memoryBytes);
    updateSlice(config, slice, ask({ memory: "0=1g" }));
    expect(fs.readFileSync(paths.limits)).toEqual(expected);
    expect(fs.statSync(paths.limits).ino).toBe(ino);
    expect(listSlices(config.stateDir)[0]?.gpus[0]).toMatchObject({
      memoryBytes: GIB,
      highestMemoryBytes: 2 * GIB,
    });
  });
});

test("a slice from a later build keeps what this one does not know", () => {
  const extra = { version: RECORD_VERSION + 1, colour: "green" };
  const { config, paths, slice } = revive("1", { extra });
  const spare = LIMITS.gpus - 1;
  fs.writeFileSync(paths.limits, fs.readFileSync(paths.limits).fill(7, spare, spare + 1));
  updateSlice(config, slice, ask({ weight: "5" }), ["memory"]);
  expect(listSlices(config.stateDir)).toMatchObject([extra]);
  const limits = fs.readFileSync(paths.limits);
  expect(limits[spare]).toBe(7);
  expect(limits.readBigInt64LE(LIMITS.gpus + GPU_LIMITS.memoryBytes)).toBe(-1n);
});

test("a slice is found by name, id or the start of its id", () => {
  const { slice } = revive("1");
  const [web, db] = [
    { ...slice, key: "00000001", id: "ab12", name: "web" },
    { ...slice, key: "00000002", id: "ab34", name: "ab1" },
  ];
  expect(["web", "ab12", "ab3", "ab1"].map((name) => findSlice([web, db], name))).toEqual([
    web,
    web,
    db,
    db,
  ]);
  expect(() => findSlice([web, db], "ab")).toThrow(/matches 2 slices; use one of 00000001 \(web\)/);
  expect(() => findSlice([web], "")).toThrow(/no slice is called/);
});

test("the number of a job that has ended finds no later one", () => {
  const job = { ...revive("1").slice, engine: "slurm", id: "123", name: "123" };
  expect(findSlice([job], "123")).toBe(job);
  expect(() => findSlice([job], "12")).toThrow(/no slice is called/);
});

describe("a usage file", () => {
  test("counts shared memory once, and only after its allocator has gone", () => {
    const { config, slice, put } = revive("1", { alive: 2 });
    put(USAGE.slotsUsed, 3n, 4);
    for (const slot of [1, 2]) put(USAGE.slots + slot * SLOT.size + SLOT.taken, 1n, 4);
    const rows = [
      { holder: 1, owner: 1, identity: 1, mib: 1 }, // its allocator lives
      { holder: 0, owner: 3, identity: 2, mib: 2 }, // its allocator is dead
      { holder: 1, owner: 0, identity: 2, mib: 2 }, // the same memory
      { holder: 2, owner: 0, identity: 3, mib: 4 }, // its holder is dead
    ];
    put(USAGE.sharesUsed, BigInt(rows.length), 4);
    rows.forEach(({ holder, owner, identity, mib }, row) => {
      const at = USAGE.shares + row * SHARE.size;
      put(at + SHARE.state, BigInt(REGION.shareHeld | (holder << REGION.shareHolderShift)), 4);
      put(at + SHARE.owner, BigInt(owner), 2);
      put(at + SHARE.identity, BigInt(identity));
      put(at + SHARE.bytes, BigInt(mib * MIB));
    });
    expect(readUsage(config.stateDir, slice)?.gpus[0]).toMatchObject({
      usedBytes: 258 * MIB,
      importedBytes: 5 * MIB,
    });
  });

  test("gives a utilization only while it is fresh, and a fault in words", () => {
    const { config, slice, put } = revive("1");
    const at = USAGE.slots + SLOT.gpus;
    put(at + SLOT_GPU.utilizationPpm, 255_000n, 4);
    put(USAGE.fault, 4n, 4);
    const measuredAt = (offsetMs: number) => {
      put(at + SLOT_GPU.measuredNs, BigInt(Date.now() + offsetMs) * 1_000_000n);
      return readUsage(config.stateDir, slice);
    };
    expect(measuredAt(2000)?.gpus[0]?.utilizationPercent).toBe(25.5);
    expect(measuredAt(-4000)).toMatchObject({
      fault: "a process allocated on a GPU that is not part of the slice",
      gpus: [{ utilizationPercent: 0 }, {}],
    });
  });

  test("with any bytes and any length gives figures, or none", () => {
    const { config, slice, paths, fd } = revive("1", { alive: 4 });
    const sound = fs.readFileSync(paths.viewedUsage);
    const near = (start: number) => fc.integer({ min: start, max: start + 64 });
    const offset = fc.oneof(
      ...[8, USAGE.gpus, USAGE.slots, USAGE.slots + SLOT.gpus, USAGE.shares].map(near),
    );
    const scribbles = fc.array(fc.tuple(offset, fc.uint8Array({ minLength: 1, maxLength: 64 })));
    const length = fc.oneof(fc.constant(USAGE.size), fc.nat(6000), fc.nat(2 * USAGE.size));
    const property = fc.property(scribbles, length, (writes, size) => {
      fs.writeSync(fd, sound, 0, sound.length, 0);
      for (const [at, bytes] of writes) fs.writeSync(fd, bytes, 0, bytes.length, at);
      fs.ftruncateSync(fd, size);
      const [status] = readStatus(config.stateDir, [slice]);
      expect(status?.gpus.map(({ limitBytes }) => limitBytes)).toEqual([2 * GIB, 3 * GIB]);
      for (const gpu of status?.gpus ?? []) {
        const figures = Object.values(gpu).filter((value) => typeof value === "number");
        expect(figures.every((value) => Number.isFinite(value) && value >= 0)).toBe(true);
        expect(gpu.utilizationPercent).toBeLessThanOrEqual(100);
      }
    });
    fc.assert(property, { seed: 1, numRuns: 200 });
  });
});
