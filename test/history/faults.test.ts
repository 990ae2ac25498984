import { randomBytes } from "node:crypto";
import * as fs from "node:fs";
import { expect, test } from "vitest";
import {
  Container,
  CONTAINERS,
  describeWith,
  GPUSLICE,
  program,
  testHost,
  until,
} from "../support/index.js";
import { HISTORY, reboot, rowsOf, saved, SPOOL } from "./history.js";
import { killedAt } from "../support/slice-checks.js";

const SMALL = { request: { memory: "1g" } };
const SETTINGS = {
  stateDir: "/run/gpuslice",
  logFile: "/run/log",
  historyDir: HISTORY,
  historyBytes: 2 ** 20,
};
const SAVE = ["sh", "-c", `exec "$@" 3<${SPOOL}/lock`, "sh"];
const save = (host, prefix = []) =>
  host.run([...SAVE, ...prefix, GPUSLICE, "save-history", JSON.stringify(SETTINGS)]);
const idsIn = async (host) => (await rowsOf(host)).map(({ id }) => id).sort();

function entry(id, name = id) {
  const times = { createdMs: 1000, startMs: 1000, endMs: 2000, end: "released" };
  return { version: 1, key: id, engine: "oci", id, name, ...times, gpus: [] };
}

function spool(host, id, name = id) {
  host.write(`${SPOOL}/${id}-1000.${id}.json`, JSON.stringify({ entry: entry(id, name) }));
  host.write(`${SPOOL}/lock`, "", 0o600);
}

async function cycle(host) {
  const container = await Container.start(host, SMALL);
  await container.remove();
  return container.id;
}

describeWith([...CONTAINERS, program("strace"), program("mkfifo")], "the history", () => {
  test.for([
    [
      "full",
      `mount -t tmpfs -o size=4k,mode=755 tmpfs ${HISTORY}; head -c 4096 /dev/zero >${HISTORY}/other`,
      "ENOSPC",
    ],
    ["read-only", `mount -t tmpfs -o ro,mode=755 tmpfs ${HISTORY}`, "EROFS"],
  ])("on a %s disk stops no container, and catches up", async ([, script, errno]) => {
    const host = await testHost();
    await host.must(["sh", "-ec", `mkdir -p ${HISTORY}; ${script}`]);
    const ids = [await cycle(host)];
    await saved(host);
    expect((await host.gpuslice("report")).stderr).toMatch(new RegExp(`cannot be saved.*${errno}`));
    expect(await idsIn(host)).toEqual(ids);

    await host.must(["umount", HISTORY]);
    ids.push(await cycle(host));
    await saved(host);
    expect((await host.gpuslice("report")).stderr).toBe("");
    await reboot(host);
    expect(await idsIn(host)).toEqual(ids.sort());
  });

  test("on a disk that hangs holds up no start and no stop", async () => {
    const host = await testHost();
    const [segment, pipe] = [`${HISTORY}/00000001.jsonl`, `${HISTORY}/pipe`];
    await host.must(["sh", "-ec", `mkdir -p ${HISTORY}; mkfifo ${segment}`]);
    const ids = [await cycle(host)];
    const open = () =>
      fs.openSync(host.path(segment), fs.constants.O_WRONLY | fs.constants.O_NONBLOCK);
    const writer = await until("the save to hang", () => {
      try {
        return open();
      } catch {
        return false;
      }
    });
    ids.push(await cycle(host), await cycle(host));
    fs.renameSync(host.path(segment), host.path(pipe));
    fs.closeSync(writer);
    await saved(host);
    await reboot(host);
    expect(await idsIn(host)).toEqual(ids.sort());
  });

  test("loses and doubles nothing when a save is killed at any step", async () => {
    const host = await testHost();
    const ids = [];
    const long = "x".repeat(70_000); // two of them fill a segment, so each save also compresses
    for (const calls of ["ftruncate", "fsync", "?rename,?renameat", "?unlink,?unlinkat"]) {
      for (let nth = 1, isKilled = true; isKilled; nth++) {
        const [spooled, cutOff] = [`a${ids.length}`, `b${ids.length}`];
        spool(host, spooled, long);
        const running = { ...entry(cutOff, long), end: "running" };
        host.write(`${HISTORY}/running-earlier-0.jsonl`, `${JSON.stringify(running)}\n`);
        ids.push(spooled, cutOff);
        isKilled = (await save(host, killedAt(calls, nth))).code !== 0;
        expect(isKilled || nth > 1).toBe(true);
        expect(await idsIn(host), `${calls} ${nth}`).toEqual(ids.sort());
        await save(host);
      }
    }
    await reboot(host);
    expect(await idsIn(host)).toEqual(ids);
  });

  test("loses and doubles nothing when a hook is killed as it removes a slice", async () => {
    const host = await testHost();
    const ids = [];
    for (const calls of ["?rename,?renameat", "?unlink,?unlinkat", "umount2"]) {
      const container = await Container.start(host, SMALL);
      ids.push(container.id);
      const input = JSON.stringify({ id: container.id, bundle: container.bundle.dir });
      const killed = await host.run([...killedAt(calls, 1), GPUSLICE, "hook", "poststop"], {
        input,
      });
      expect(killed.code).not.toBe(0);
      await saved(host);
      await save(host);
      expect(await idsIn(host)).toEqual(ids.sort());
      await container.remove();
    }
    ids.push(await cycle(host));
    await saved(host);
    await reboot(host);
    expect(await idsIn(host)).toEqual(ids.sort());
  });

  test.for([40, Infinity])("repairs a line that was torn after %d bytes", async (length) => {
    const host = await testHost();
    const torn = JSON.stringify(entry("b")).slice(0, length);
    host.write(`${HISTORY}/00000001.jsonl`, `${JSON.stringify(entry("a"))}\n${torn}`);
    for (const id of ["b", "c"]) spool(host, id);
    await save(host);
    await reboot(host);
    expect(await idsIn(host)).toEqual(["a", "b", "c"]);
    expect((await host.gpuslice("report")).stderr).toBe("");
  });

  test("stays within its size, keeps the latest, and says so", async () => {
    const host = await testHost();
    for (const id of ["a", "b", "c", "d", "e"]) {
      spool(host, id, randomBytes(300_000).toString("base64"));
      await save(host);
      const sizes = fs
        .readdirSync(host.path(HISTORY))
        .map((name) => fs.statSync(host.path(`${HISTORY}/${name}`)).size);
      expect(sizes.reduce((a, b) => a + b)).toBeLessThanOrEqual(SETTINGS.historyBytes);
    }
    expect(await idsIn(host)).toEqual(["c", "d", "e"]);
    expect((await host.gpuslice("report")).stderr).toContain("raise historySize");
  });
});
