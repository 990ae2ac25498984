/** Makes a running slice out of stored files, with this process as its holder. */
import * as fs from "node:fs";
import { gunzipSync } from "node:zlib";
import { onTestFinished } from "vitest";
import { libcFunction } from "../../hook/linux/libc.js";
import { bootId, identify } from "../../hook/linux/processes.js";
import { DEFAULT_CONFIG } from "../../hook/policy/config.js";
import { findSlice } from "../../hook/slices/find.js";
import { listSlices } from "../../hook/store/listing.js";
import { slicePaths } from "../../hook/store/paths.js";
import type { Slice } from "../../hook/store/records.js";
import { scratchDir } from "./scratch.js";

const F_OFD_SETLK = 37;
const fcntl = libcFunction<[number, number, Buffer]>("int fcntl(int, int, void *)");

/** A host with that slice, in which this process holds the locks of the first `alive` slots. */
export function revive(directory: string, { alive = 1, extra = {} } = {}) {
  const stateDir = scratchDir();
  const stored = JSON.parse(fs.readFileSync(`${directory}/record.json`, "utf8")) as Slice;
  const paths = slicePaths(stateDir, stored.key);
  const unpack = (name: string) => gunzipSync(fs.readFileSync(`${directory}/${name}.gz`));
  fs.mkdirSync(paths.view, { recursive: true, mode: 0o755 });
  const record = { ...stored, bootId: bootId(), holders: [identify(process.pid)], ...extra };
  fs.writeFileSync(paths.record, JSON.stringify(record));
  fs.writeFileSync(paths.limits, unpack("limits"));
  fs.writeFileSync(paths.viewedUsage, unpack("usage"));

  const fd = fs.openSync(paths.viewedUsage, "r+");
  onTestFinished(() => fs.closeSync(fd));
  const writeLock = Buffer.from(new BigUint64Array([1n, 0n, BigInt(alive), 0n]).buffer);
  fcntl(fd, F_OFD_SETLK, writeLock);
  const put = (offset: number, value: bigint, bytes = 8) =>
    fs.writeSync(fd, new BigUint64Array([value]), 0, bytes, offset);
  const config = { ...DEFAULT_CONFIG, stateDir, logFile: `${stateDir}/log` };
  return { config, paths, fd, put, slice: findSlice(listSlices(stateDir), "trainer") };
}
