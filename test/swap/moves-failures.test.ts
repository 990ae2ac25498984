/** A driver call fails at each step of a move, and of the preparation for one. */
import { constants } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import {
  type Call,
  type Client,
  CONTAINERS,
  CONTEXT_PINNED_BYTES,
  describeWith,
  type Effect,
  MiB,
  SMALL_CONTEXT_BYTES,
  STATUS,
  until,
} from "../support/index.js";
import {
  addBlock,
  CONTEXT_BUFFER_BYTES,
  LIMIT_BYTES,
  type SteeredSlice,
  suiteSlice,
} from "./moves-slice.js";

const REFUSED = { status: STATUS.generic };
/** The limiter's ring, USERD and error notifier, beside what a context pins. */
const PINNED_AT_REST = CONTEXT_PINNED_BYTES + MiB + 2 * 4096;

const COPY_CALLS: Call[] = ["newRange", "map", "freeRange"];
const MOVE_CALLS: ["out" | "in", Call][] = [
  ...(["pin", "pause", ...COPY_CALLS, "remap", "free", "dup"] as Call[]).map(
    (call): ["out", Call] => ["out", call],
  ),
  ...(["pause", "free", "videoMemory", ...COPY_CALLS, "remap", "registerBlock"] as Call[]).map(
    (call): ["in", Call] => ["in", call],
  ),
];
const SET_UP_CALLS: Call[] = [
  "cardInfo",
  "openGpu",
  "registerDescriptor",
  "pin",
  ...COPY_CALLS,
  "newGroup",
  "newChannel",
  "newCopyObject",
  "submitToken",
  "registerChannel",
  "schedule",
  "mapForCpu",
  "videoMemory",
  "free",
];

/** A call that keeps failing also fails while the limiter undoes the move. */
const FAULTS: [effect: Effect, times: number | undefined][] = [
  [REFUSED, 1],
  [REFUSED, undefined],
];

/** What a failure could leave behind. */
async function holdingsOf(slice: SteeredSlice, client: Client) {
  const { usedBytes, pinnedBytes, addressRanges, channels } = await slice.truth(client);
  return { usedBytes, pinnedBytes, addressRanges, channels };
}

function untilTested(slice: SteeredSlice, client: Client, orElse = async () => false) {
  return until("the self-test", async () => {
    const { copiedToHostBytes, pinnedBytes } = await slice.truth(client);
    return (copiedToHostBytes > 0 && pinnedBytes === PINNED_AT_REST) || (await orElse());
  });
}

describeWith(CONTAINERS, "when a driver call fails", () => {
  const theSlice = suiteSlice();

  /** The program runs between the attempts, wherever its memory is. So it would find any damage. */
  async function startTraining() {
    const slice = theSlice();
    const client = await slice.program("2m", "8m vmm");
    await untilTested(slice, client);
    slice.runFromHostAfter(1);
    await client.must("train 1");
    return { slice, client };
  }

  describe.each(MOVE_CALLS)("in a move %s, at each %s", (direction, call) => {
    test("every object stays whole, and the move is made later", async () => {
      const { slice, client } = await startTraining();
      const { driver } = slice.host;
      const atRest = await holdingsOf(slice, client);
      const isDone = () => (direction === "out" ? slice.isOut() : slice.isIn());

      /** Returns whether the move had such a step. */
      async function failAt(skip: number, effect: Effect, times?: number): Promise<boolean> {
        if (direction === "in") await slice.moveOut();
        const before = await driver.faultsHit();
        const hits = async () => (await driver.faultsHit()) - before;
        await driver.inject(call, effect, { skip, times, pid: client.hostPid });
        slice.allow(direction === "out" ? 0 : LIMIT_BYTES);
        await until("the move, or a second failure", async () => isDone() || (await hits()) > 1);
        await driver.heal();
        await until("the move", isDone);
        if (direction === "out") await slice.expectLeftOnCard(client);
        await slice.moveIn();
        slice.allowOnHost(0); // so that the next move pins again
        await until("the pages to go", () => slice.usage().hostBytes === 0);
        slice.allowOnHost(LIMIT_BYTES);
        expect(await holdingsOf(slice, client), `after call ${skip}`).toEqual(atRest);
        return (await hits()) > 0;
      }

      expect(await failAt(0, { errno: constants.errno.EIO }, 1)).toBe(true);
      // A program that runs from host RAM is paused and resumed any number of times.
      const mostSteps = call === "pause" ? 3 : Infinity;
      for (const [effect, times] of FAULTS)
        for (let skip = 0; skip < mostSteps && (await failAt(skip, effect, times));) skip++;
      expect((await client.must("train stop")).steps).toBeGreaterThan(0);
      await slice.expectIntact(client, 0, 1);
      expect(slice.usage().problem).toBeUndefined();
    });
  });

  test.each([
    ["out", "copyToHost", REFUSED],
    ["in", "copyToGpu", { stall: "before" }],
  ] as const)(
    "in a move %s, a copy that never ends is given up",
    async (direction, call, effect) => {
      const { slice, client } = await startTraining();
      const atRest = await holdingsOf(slice, client);
      if (direction === "in") await slice.moveOut();
      await slice.host.driver.inject(call, effect, { skip: 1, times: 1 });
      await (direction === "out" ? slice.moveOut() : slice.moveIn());
      await slice.moveIn();
      await client.must("train stop");
      await slice.expectIntact(client, 0, 1);
      expect(await holdingsOf(slice, client)).toEqual({
        ...atRest,
        pinnedBytes: atRest.pinnedBytes + CONTEXT_BUFFER_BYTES + 10 * MiB,
      });
    },
  );

  test("to end a stalled copy, the program does not run until it has ended", async () => {
    const { slice, client } = await startTraining();
    const { driver } = slice.host;
    await driver.inject("copyToHost", { stall: "before" }, { times: 1 });
    for (const call of ["unregisterChannel", "free"] as const)
      await driver.inject(call, REFUSED, { pid: client.hostPid });
    slice.allow(0);
    await until("the problem", () => slice.usage().problem === "driver-failed");
    slice.allow(LIMIT_BYTES);
    const { busyNs } = await slice.truth(client);
    await sleep(300);
    expect((await slice.truth(client)).busyNs).toBe(busyNs);
    await driver.heal();
    await slice.moveIn();
    await client.must("train stop");
    await slice.expectIntact(client, 0, 1);
  });

  test("for good, the slice says so, and its program runs when it has room again", async () => {
    const slice = theSlice();
    const client = await slice.program("8m");
    await untilTested(slice, client);
    await slice.host.driver.inject("map", REFUSED, { pid: client.hostPid });
    slice.allow(0);
    await until("the problem", () => slice.usage().problem === "driver-failed");
    await slice.expectLeftOnCard(client, CONTEXT_BUFFER_BYTES + 8 * MiB);
    await slice.moveIn();
    await client.must("step 0");
    await slice.expectIntact(client, 0);
  });

  test.each(SET_UP_CALLS)(
    "before the first move, at each %s, nothing is left over",
    async (call) => {
      const slice = theSlice();
      const { driver } = slice.host;
      let skip = 0;
      for (let wasHit = true; wasHit; skip++) {
        // The limiter starts by asking for the list of cards, when the context is complete.
        const client = await slice.client("device");
        const pid = client.hostPid;
        await driver.inject("cardInfo", { stall: "before" }, { times: 1, pid });
        await client.must("context 0 small");
        await until("the limiter to start", () => driver.stalledCalls());
        const { addressRanges } = await slice.truth(client);
        const before = await driver.faultsHit();
        const isHit = async () => (await driver.faultsHit()) > before;
        await driver.inject(call, REFUSED, { skip, pid });
        await driver.release();
        await untilTested(slice, client, isHit);
        wasHit = await isHit();
        await driver.heal();

        await addBlock(client, "2m");
        await slice.moveOut();
        await slice.moveIn();
        await slice.expectIntact(client, 0);
        expect(await holdingsOf(slice, client), `after call ${skip}`).toEqual({
          usedBytes: SMALL_CONTEXT_BYTES + 2 * MiB,
          pinnedBytes: PINNED_AT_REST + CONTEXT_BUFFER_BYTES + 2 * MiB,
          addressRanges: addressRanges + 2,
          channels: 21,
        });
        await slice.kill(client);
      }
      expect(skip).toBeGreaterThan(1);
    },
  );

  test.each(["copyToGpu", "copyToHost"] as const)(
    "to copy the test pattern right (%s), nothing moves and the slice says why",
    async (call) => {
      const slice = theSlice();
      await slice.host.driver.inject(call, { corrupt: true }, { times: 1 });
      const client = await slice.program("8m");
      await until("the problem", () => slice.usage().problem === "test-failed");
      slice.allow(0);
      await until("the pause", () => slice.usage().all.paused);
      const bytes = SMALL_CONTEXT_BYTES + 8 * MiB;
      expect(slice.usage()).toMatchObject({
        problem: "test-failed",
        gpus: [{ residentBytes: bytes, unmovableBytes: bytes, swappedBytes: 0 }],
      });
      expect(await slice.truth(client)).toMatchObject({
        usedBytes: bytes,
        copiedToHostBytes: 2 * MiB,
      });
      await slice.moveIn();
      await slice.expectIntact(client, 0);
    },
  );
});
