/** A swapping slice is idle only when the simulated GPU has finished all that it submitted. */
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { CONTAINERS, describeWith, STATUS, until } from "../support/index.js";
import { HOUR_MS, type SteeredSlice, suiteSlice } from "./moves-slice.js";

const activeMs = (slice: SteeredSlice) => slice.usage().activeNs / 1e6;

async function untilActiveLater(slice: SteeredSlice) {
  const laterMs = Date.now() + 1500;
  await until("its work to be reported", () => activeMs(slice) > laterMs, 20_000);
}

describeWith(CONTAINERS, "a resident slice that submits nothing more", () => {
  const theSlice = suiteSlice();

  // A copy shows in no utilization, so only the channel's state can tell.
  test("stays active while one long copy runs", async () => {
    const slice = theSlice();
    const client = await slice.program("2m", "2m");
    await client.must(`copy 1 0 ${HOUR_MS}`);
    await untilActiveLater(slice);
    expect(slice.usage()).toMatchObject({ any: { waiting: false }, out: { moves: 0 } });
  });

  test("asks the driver again after a pause has failed", async () => {
    const slice = theSlice();
    const client = await slice.program("2m", "2m");
    const { driver } = slice.host;
    const before = await driver.faultsHit();
    await driver.inject("pause", { status: STATUS.generic }, { times: 3, pid: client.hostPid });
    await client.must(`copy 1 0 ${HOUR_MS}`);
    await until("the failures", async () => (await driver.faultsHit()) === before + 3);
    await untilActiveLater(slice);
    expect(slice.usage().problem).toBeUndefined();
  });

  test("goes idle when its work is done, and is then left running", async () => {
    const slice = theSlice();
    const client = await slice.program("2m", "2m");
    await client.must("copy 1 0 1000", "sync");
    await until("it to be idle", () => Date.now() - activeMs(slice) > 3000);
    const { pauses } = await slice.truth(client);
    await sleep(1000);
    expect(await slice.truth(client)).toMatchObject({ pauses, pausedChannels: 0 });
    await slice.expectIntact(client, 0, 1);
  });
});
