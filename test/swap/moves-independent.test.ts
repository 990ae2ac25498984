/** Trouble in one process, or on one simulated GPU, does not hold up a move elsewhere in the slice. */
import { expect, test } from "vitest";
import { CONTAINERS, describeWith, MiB, until } from "../support/index.js";
import { addBlock, CONTEXT_BUFFER_BYTES, type SteeredSlice, suiteSlice } from "./moves-slice.js";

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
