// swap-formats/N holds the files of a swapping slice in version N of native/shm/swap.h. They were
// filled in through that header's structures, with three processes, and are never regenerated.
import fc from "fast-check";
import * as fs from "node:fs";
import { describe, expect, test } from "vitest";
import { GIB, MIB } from "../../hook/base/units.js";
import { requestFromOptions as ask } from "../../hook/policy/request/request.js";
import { inTransaction } from "../../hook/slices/transaction.js";
import { updateSlice } from "../../hook/slices/update.js";
import { encodeLimits } from "../../hook/store/limits-file.js";
import { listSlices } from "../../hook/store/listing.js";
import { GPU_LIMITS, LIMITS, SWAP, SWAP_USAGE, USAGE } from "../../hook/store/region.js";
import { readSwapChanges, readSwapUsage, writeWaitSeen } from "../../hook/store/swap-usage.js";
import { createUsageFile, readUsage } from "../../hook/store/usage-file.js";
import { revive } from "./revive.js";

const FORMATS = `${import.meta.dirname}/swap-formats`;
const CURRENT = `${FORMATS}/${SWAP.version}`;
const limitOf = (path, gpu, field) =>
  Number(fs.readFileSync(path).readBigUInt64LE(LIMITS.gpus + gpu * GPU_LIMITS.size + field));

describe.each(fs.readdirSync(FORMATS))("a swapping slice of format %s", (format) => {
  test("is read without its dead process, whose exported memory stays", () => {
    const { config, slice } = revive(`${FORMATS}/${format}`, { alive: 2 });
    const none = {
      paused: false,
      waiting: false,
      movingOut: false,
      movingIn: false,
      fromHost: false,
    };
    expect(readSwapUsage(config.stateDir, slice)).toEqual({
      ...{ changes: 41, processCount: 2, problem: "no-host-memory", hostBytes: GIB },
      ...{ activeNs: 1.7e18, waitingSinceNs: 1.700000001e18, waitedSeconds: 2.5, agentSeenNs: 0 },
      any: { ...none, paused: true, waiting: true },
      all: { ...none, paused: true },
      out: { moves: 3, bytes: 3 * GIB, seconds: 1.5 },
      in: { moves: 2, bytes: 2 * GIB, seconds: 0.5 },
      gpus: [
        {
          residentBytes: 308 * MIB,
          unmovableBytes: 158 * MIB,
          swappedBytes: GIB,
          wantedBytes: 64 * MIB,
        },
        { residentBytes: 300 * MIB, unmovableBytes: 0, swappedBytes: 0, wantedBytes: 0 },
      ],
    });
    expect(readSwapChanges(config.stateDir, slice)).toBe(41);
    expect(readUsage(config.stateDir, slice)?.activeNs).toBe(1.7e18);
  });

  test("has the limits file that its record gives", () => {
    const { paths, slice } = revive(`${FORMATS}/${format}`);
    expect(encodeLimits(slice, [])).toEqual(fs.readFileSync(paths.limits));
  });
});

test("a lower limit takes the allowance with it, but never goes below what the slice holds", () => {
  const { config, paths, slice } = revive(CURRENT, { alive: 2 });
  updateSlice(config, slice, ask({ memory: "1=1g" }), [], {});
  expect(limitOf(paths.limits, 1, GPU_LIMITS.allowanceBytes)).toBe(GIB);
  expect(() => updateSlice(config, slice, ask({ memory: "0=1g" }), [], {})).toThrow(
    /holds 1.3 GiB of GPU 0/,
  );
});

test("a raise that waits for room is not in force, and is undone once its update is overdue", () => {
  const raising = { fromBytes: [GIB, 3 * GIB], untilMs: Date.now() + 3_600_000 };
  const extra = { state: "active", swap: undefined, raising };
  const { config, paths, slice } = revive(CURRENT, { extra });
  const limits = () => {
    inTransaction(config, () => undefined);
    const [{ gpus }] = listSlices(config.stateDir);
    return [gpus[0].memoryBytes, limitOf(paths.limits, 0, GPU_LIMITS.memoryBytes)];
  };
  expect(limits()).toEqual([2 * GIB, GIB]);
  expect(() => updateSlice(config, slice, ask({ weight: "5" }))).toThrow(/another update/);
  fs.writeFileSync(paths.record, JSON.stringify({ ...slice, raising: { ...raising, untilMs: 1 } }));
  expect(limits()).toEqual([GIB, GIB]);
});

test("a new usage file has the swap part, in which the host writes only its two times", () => {
  const { config, paths, slice } = revive(CURRENT);
  fs.mkdirSync(paths.private, { recursive: true });
  createUsageFile(paths.usage, 0o666, slice);
  const expected = fs.readFileSync(paths.usage);
  const sample = fs.readFileSync(paths.viewedUsage);
  const header = (file) => [file.length, file.subarray(USAGE.size, USAGE.size + 8)];
  expect(header(expected)).toEqual(header(sample));
  writeWaitSeen(config.stateDir, slice, true, 1234);
  writeWaitSeen(config.stateDir, slice, false, 5678);
  expected.writeBigUInt64LE(5_678_000_000n, USAGE.size + SWAP_USAGE.agentSeenNs);
  expected.writeBigUInt64LE(1_234_000_000n, USAGE.size + SWAP_USAGE.keepWaitingNs);
  expect(fs.readFileSync(paths.usage).equals(expected)).toBe(true);
});

test("a swap part with any bytes and any length gives figures within the limits, or none", () => {
  const { config, slice, paths, fd } = revive(CURRENT, { alive: 3 });
  const sound = fs.readFileSync(paths.viewedUsage).subarray(USAGE.size);
  const offset = fc.oneof(fc.nat(100), fc.integer({ min: 4096, max: 4096 + 900 }));
  const scribbles = fc.array(fc.tuple(offset, fc.uint8Array({ minLength: 1, maxLength: 200 })));
  const length = fc.oneof(fc.constant(SWAP_USAGE.size), fc.nat(6000));
  const property = fc.property(scribbles, length, (writes, size) => {
    fs.writeSync(fd, sound, 0, sound.length, USAGE.size);
    for (const [at, bytes] of writes) fs.writeSync(fd, bytes, 0, bytes.length, USAGE.size + at);
    fs.ftruncateSync(fd, USAGE.size + size);
    const {
      gpus = [],
      hostBytes = 0,
      waitingSinceNs = 0,
    } = readSwapUsage(config.stateDir, slice) ?? {};
    expect(hostBytes).toBeLessThanOrEqual(5 * GIB);
    expect(waitingSinceNs).toBeLessThanOrEqual(Date.now() * 1e6);
    gpus.forEach((gpu, at) => {
      expect(Math.max(...Object.values(gpu))).toBeLessThanOrEqual(slice.gpus[at].memoryBytes);
      expect(gpu.unmovableBytes).toBeLessThanOrEqual(gpu.residentBytes);
    });
  });
  fc.assert(property, { seed: 1, numRuns: 200 });
});
