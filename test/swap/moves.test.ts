/** Memory moves to host RAM and back with every byte in place, on the simulated driver. */
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import {
  CONTAINERS,
  CONTEXT_BYTES,
  CONTEXT_PINNED_BYTES,
  CONTEXT_SET_UP_BYTES,
  describeWith,
  MiB,
  SMALL_CONTEXT_BYTES,
  until,
} from "../support/index.js";
import {
  addBlock,
  CONTEXT_BUFFER_BYTES,
  expectToWait,
  LIMIT_BYTES,
  suiteSlice,
} from "./moves-slice.js";

const PROGRAM_CHANNELS = 20;
const SEED = Number(process.env.GPUSLICE_TEST_SEED ?? 1);

/** Park and Miller's generator. Each call gives a whole number below the bound. */
function randomNumbers(seed: number): (bound: number) => number {
  let state = seed;
  return (bound) => (state = (state * 48_271) % (2 ** 31 - 1)) % bound;
}

describeWith(CONTAINERS, "a move", () => {
  const theSlice = suiteSlice();

  test("frees the card, and brings everything back at the same addresses", async () => {
    const slice = theSlice();
    const client = await slice.program("16m", "6m", `${2 * MiB + 4096}`);
    const before = await slice.truth(client);
    const movable = CONTEXT_BUFFER_BYTES + 26 * MiB;
    await slice.moveOut();
    await slice.expectLeftOnCard(client);
    expect(await slice.truth(client)).toMatchObject({
      pausedChannels: PROGRAM_CHANNELS,
      registeredBlocks: 0,
    });
    expect(slice.usage()).toMatchObject({
      gpus: [{ residentBytes: CONTEXT_SET_UP_BYTES, swappedBytes: movable }],
      hostBytes: movable,
      any: { waiting: false },
    });

    await slice.moveIn();
    await slice.expectIntact(client, 0, 1, 2);
    expect(await slice.truth(client)).toMatchObject({
      usedBytes: before.usedBytes,
      addressRanges: before.addressRanges,
      registeredBlocks: 3,
      pausedChannels: 0,
    });
  });

  test("takes only as much as the allowance asks for", async () => {
    const slice = theSlice();
    const client = await slice.program("16m", "8m", "32m");
    slice.allow(SMALL_CONTEXT_BYTES + 48 * MiB);
    await until(
      "the move",
      () => slice.usage().gpus[0].swappedBytes && !slice.usage().any.movingOut,
    );
    await slice.expectLeftOnCard(client, CONTEXT_BUFFER_BYTES + 48 * MiB);
    await slice.moveIn();
    await slice.expectIntact(client, 0, 1, 2);
  });

  test("follows several objects, offsets and views in one range", async () => {
    const slice = theSlice();
    const client = await slice.program("16m vmm");
    await slice.moveOut();
    await slice.expectLeftOnCard(client);
    await client.must("map 0 again", "step 0");
    await slice.moveIn();
    await slice.expectIntact(client, 0);
    await client.must("map 0 again", "step 0", "sync");
    await slice.moveOut();
    await slice.expectLeftOnCard(client);
    await slice.moveIn();
    await slice.expectIntact(client, 0);
  });

  test.each([
    ["kernel", "step 0 1 1500"],
    ["copy", "copy 1 0 1500"],
  ])("stops a %s half-way, asks for room for it, and lets it finish", async (_, work) => {
    const slice = theSlice();
    const client = await slice.program("16m", "16m");
    await client.must(work);
    await sleep(100);
    await slice.moveOut();
    await until("its request", () => slice.usage().any.waiting);
    await slice.moveIn();
    await slice.expectIntact(client, 0, 1);
    expect(slice.usage().any.waiting).toBe(false);
  });

  test.each(["step 0", "copy 1 0"])("holds back `%s` while the memory is out", async (work) => {
    const slice = theSlice();
    const client = await slice.program("2m", "2m");
    await slice.moveOut();
    const done = client.must(work, "sync");
    await until("its request", () => slice.usage().any.waiting);
    await expectToWait(done, 100);
    await slice.moveIn();
    await done;
    await slice.expectIntact(client, 0, 1);
  });

  test("keeps what the program wrote while it ran from host RAM", async () => {
    const slice = theSlice();
    const client = await slice.program("8m");
    await slice.moveOut();
    slice.runFromHostAfter(1);
    await client.must("step 0 3", "sync");
    await addBlock(client, "4m");
    await slice.expectIntact(client, 0, 1);
    await slice.expectLeftOnCard(client);
    expect(slice.usage().any.fromHost).toBe(true);
    await slice.moveIn();
    await slice.expectIntact(client, 0, 1);
    await slice.expectLeftOnCard(client, CONTEXT_BUFFER_BYTES + 12 * MiB);
    expect((await slice.truth(client)).registeredBlocks).toBe(2);
  });

  test(`changes no bit of training, 200 times at random moments (seed ${SEED})`, async () => {
    const slice = theSlice();
    const client = await slice.program("8m vmm", "2m", "2m");
    const below = randomNumbers(SEED);
    await client.must("train 0");
    for (let moves = 0; moves < 200; moves += 2) {
      await client.must("copy 1 2");
      await sleep(below(20));
      await slice.moveOut();
      if (below(4) === 0) {
        slice.allow(LIMIT_BYTES); // and then a change of mind, in the middle of the move
        await sleep(below(20));
        await slice.moveOut();
      }
      await slice.moveIn();
    }
    expect((await client.must("train stop")).steps).toBeGreaterThan(20);
    expect((await slice.truth(client)).copiedToGpuBytes).toBeGreaterThanOrEqual(100 * 16 * MiB);
    await slice.expectIntact(client, 0, 1, 2);
  });

  test("keeps its host pages for the next move, until the host wants them", async () => {
    const slice = theSlice();
    const client = await slice.program("16m");
    await slice.moveOut();
    const { pinnedBytes } = await slice.truth(client);
    slice.allowOnHost(0);
    await slice.moveIn();
    await slice.expectIntact(client, 0);
    await until("the pages to go", () => slice.usage().hostBytes === 0);
    expect((await slice.truth(client)).pinnedBytes).toBe(pinnedBytes - 20 * MiB);
    slice.allowOnHost(LIMIT_BYTES);
    await slice.moveOut();
    await slice.moveIn();
    expect((await slice.truth(client)).pinnedBytes).toBe(pinnedBytes);
  });

  test("leaves on the card what the host has no room for, and says so", async () => {
    const slice = theSlice();
    const client = await slice.program("32m", "8m");
    slice.allowOnHost(16 * MiB);
    slice.allow(0);
    await until("the problem", () => slice.usage().problem === "no-host-memory");
    await slice.expectLeftOnCard(client, 32 * MiB);
    expect((await slice.truth(client)).pinnedBytes).toBeLessThan(CONTEXT_PINNED_BYTES + 16 * MiB);
    await slice.moveIn();
    await slice.expectIntact(client, 0, 1);
  });
});

describeWith(CONTAINERS, "a move of a full-sized context", () => {
  const theSlice = suiteSlice(1, { memory: "600m" });

  test("leaves only what was allocated while it was set up", async () => {
    const slice = theSlice();
    slice.allow(600 * MiB);
    const client = await slice.client("context");
    await slice.moveOut();
    await slice.expectLeftOnCard(client);
    expect(slice.usage().gpus[0].swappedBytes).toBe(CONTEXT_BYTES - CONTEXT_SET_UP_BYTES);
  });
});

describeWith(CONTAINERS, "a move of several processes on two GPUs", () => {
  const theSlice = suiteSlice(2);

  test("pauses them all for either GPU, and keeps every block", async () => {
    const slice = theSlice();
    const [both, second] = [await slice.program("8m"), await slice.client("context 1 small")];
    await both.must("context 1 small");
    await addBlock(both, "8m vmm");
    await addBlock(second, "6m");
    await both.must("train 1");
    await second.must("train 0");

    slice.allow(0, 0);
    await until(
      "all to pause",
      () =>
        slice.usage().all.paused && slice.usage().gpus[0].residentBytes === CONTEXT_SET_UP_BYTES,
    );
    await slice.expectLeftOnCard(both, 0, 0);
    for (const client of [both, second])
      expect((await slice.truth(client, 1)).pausedChannels).toBe(PROGRAM_CHANNELS);
    expect(slice.usage().gpus[1].swappedBytes).toBe(0);

    for (let round = 0; round < 5; round++) {
      await slice.moveOut();
      for (const client of [both, second]) await slice.expectLeftOnCard(client, 0, 1);
      await slice.moveIn();
      const { steps } = await second.must("steps");
      await until("a step", async () => (await second.must("steps")).steps > steps);
    }
    for (const client of [both, second]) await client.must("train stop");
    await slice.expectIntact(both, 0, 1);
    await slice.expectIntact(second, 0);
  });
});

describeWith(CONTAINERS, "a move in a slice with a compute cap", () => {
  const theSlice = suiteSlice(1, { compute: "30" });

  test.each([true, false])(
    "is not resumed by the throttle, and does not end the throttling (pauses are counted: %s)",
    async (countPauses) => {
      const slice = theSlice();
      await slice.host.driver.set({ countPauses });
      const client = await slice.program("8m");
      await client.must("train 0");
      const pauses = async () => (await slice.truth(client)).pauses;
      for (let round = 0; round < 4; round++) {
        const before = await pauses();
        await until("the throttle to pause it", async () => (await pauses()) > before + 1);
        await slice.moveOut();
        const { busyNs } = await slice.truth(client);
        await sleep(300);
        expect(await slice.truth(client)).toMatchObject({
          busyNs,
          pausedChannels: PROGRAM_CHANNELS,
        });
        await slice.moveIn();
      }
      await client.must("train stop");
      await slice.expectIntact(client, 0);
    },
  );
});
