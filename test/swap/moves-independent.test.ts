/** Trouble in one process, or on one simulated GPU, does not hold up a move elsewhere in the slice. */
import { expect, test } from "vitest";
import { CONTAINERS, describeWith, MiB, until } from "../support/index.js";
import {
  addBlock,
  CONTEXT_BUFFER_BYTES,
  LIMIT_BYTES,
  type SteeredSlice,
  suiteSlice,
} from "./moves-slice.js";

/** A process outside the slice takes all that is free on GPU 1. */
async function fillSecondCard(slice: SteeredSlice) {
  const outsider = await slice.host.client({ env: { CUDA_DEVICE_ORDER: "PCI_BUS_ID" } });
  await outsider.must("context 1 bare");
  const { freeBytes } = await slice.host.driver.truth(1);
  await outsider.must(`alloc ${freeBytes - (freeBytes % (2 * MiB))}`);
  return outsider;
}

function isOutOf(slice: SteeredSlice, gpu: number): boolean {
  const { residentBytes, unmovableBytes } = slice.usage().gpus[gpu];
  return residentBytes === unmovableBytes;
}

describeWith(CONTAINERS, "a move that is short of host RAM", () => {
  const theSlice = suiteSlice(2);

  test("gets the pages that another process kept for memory that it has since exported", async () => {
    const slice = theSlice();
    const keeper = await slice.program("32m");
    await slice.moveOut();
    await slice.moveIn();
    await keeper.must("share 0");
    const mover = await slice.program("16m");
    slice.allowOnHost(2 * CONTEXT_BUFFER_BYTES + 32 * MiB);
    await slice.moveOut();
    expect(slice.usage().hostBytes).toBe(2 * CONTEXT_BUFFER_BYTES + 16 * MiB);
    await slice.moveIn();
    for (const client of [keeper, mover]) await slice.expectIntact(client, 0);
  });

  test("gets the pages that another process kept for another GPU, and only then", async () => {
    const slice = theSlice();
    const keeper = await slice.client("context 1 small");
    await addBlock(keeper, "32m");
    await slice.moveOut();
    await slice.moveIn();
    const mover = await slice.program("16m");
    slice.allow(0, 0);
    await until("the first move", () => isOutOf(slice, 0));
    await slice.moveIn();
    expect(slice.usage().hostBytes).toBe(2 * CONTEXT_BUFFER_BYTES + 48 * MiB);

    await addBlock(mover, "8m");
    slice.allowOnHost(slice.usage().hostBytes);
    slice.allow(0, 0);
    await until("the second move", () => isOutOf(slice, 0));
    expect(slice.usage().hostBytes).toBe(CONTEXT_BUFFER_BYTES + 24 * MiB);
    await slice.moveIn();
    await slice.expectIntact(keeper, 0);
    await slice.expectIntact(mover, 0, 1);
  });
});

describeWith(CONTAINERS, "when one of a process's GPUs is full", () => {
  const theSlice = suiteSlice(2);

  test("its memory moves in on the other", async () => {
    const slice = theSlice();
    const client = await slice.program("8m");
    await client.must("context 1 small");
    await addBlock(client, "8m"); // the newest block goes first
    await slice.moveOut();
    const outsider = await fillSecondCard(slice);
    try {
      slice.allow(LIMIT_BYTES);
      await until("the move in", () => slice.usage().gpus[0].swappedBytes === 0);
      await until("the problem", () => slice.usage().problem === "driver-failed");
      await slice.expectLeftOnCard(client, 0, 1);
    } finally {
      await outsider.end();
    }
    await slice.moveIn();
    await slice.expectIntact(client, 0, 1);
  });

  test("too full for the test pattern, its memory moves out of the other", async () => {
    const slice = theSlice();
    const { driver } = slice.host;
    const client = await slice.program("8m");
    await slice.moveOut();
    await slice.moveIn();
    // The limiter starts on a GPU by asking for the list of cards, when the context is complete.
    await driver.inject("cardInfo", { stall: "before" }, { times: 1, pid: client.hostPid });
    await client.must("context 1 small");
    await until("the limiter to start", () => driver.stalledCalls());
    const outsider = await fillSecondCard(slice);
    try {
      await driver.heal();
      await until("the problem", () => slice.usage().problem === "driver-failed");
      slice.allow(0);
      await until("the move out", () => isOutOf(slice, 0));
      await slice.expectLeftOnCard(client, CONTEXT_BUFFER_BYTES, 1);
    } finally {
      await outsider.end();
    }
    await slice.moveOut();
    await slice.moveIn();
    await slice.expectIntact(client, 0);
  });
});
