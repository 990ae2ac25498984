/** When no room comes, what must be on the simulated card takes the place of the slice's other memory. */
import { expect, test } from "vitest";
import {
  CONTAINERS,
  CONTEXT_SET_UP_BYTES,
  describeWith,
  MiB,
  STATUS,
  until,
} from "../support/index.js";
import {
  addBlock,
  CONTEXT_BUFFER_BYTES,
  expectToWait,
  LIMIT_BYTES,
  suiteSlice,
} from "./moves-slice.js";

const TIMEOUT_MS = 2000;
/** Longer than the two timeouts after which a move that makes no progress is given up. */
const LONG_WAIT_MS = 3 * TIMEOUT_MS;

describeWith(CONTAINERS, "a slice that has filled its allowance, and gets no more", () => {
  const theSlice = suiteSlice();

  async function fill(...blocks: string[]) {
    const slice = theSlice();
    const first = await slice.program(...blocks);
    const full = slice.usage().gpus[0];
    slice.allow(full.residentBytes);
    slice.runFromHostAfter(TIMEOUT_MS);
    const usedBytes = async () => (await slice.host.driver.truth(0)).usedBytes;
    return { slice, first, full, usedBytes };
  }

  test("can start another process, and stays within the allowance", async () => {
    const { slice, first, full, usedBytes } = await fill("64m", "64m", "64m");
    let second;
    const started = slice.program("8m").then((client) => (second = client));
    let mostBytes = 0;
    const watched = until("the second process", async () => {
      mostBytes = Math.max(mostBytes, await usedBytes());
      return second;
    });
    await Promise.all([started, watched]);
    // The limiter's test pattern has video memory of its own for a moment.
    expect(mostBytes).toBeLessThanOrEqual(full.residentBytes + 2 * MiB);
    expect(slice.usage().gpus[0].swappedBytes).toBeLessThan(3 * 64 * MiB);
    await slice.expectIntact(first, 0, 1, 2);
    await slice.expectIntact(second, 0);
    await slice.moveIn();
    await slice.expectLeftOnCard(first, CONTEXT_BUFFER_BYTES + 3 * 64 * MiB);
  });

  test("can export memory that it got in host RAM", async () => {
    const { slice, first, full, usedBytes } = await fill("16m");
    await addBlock(first, "8m");
    expect(slice.usage().gpus[0].swappedBytes).toBe(8 * MiB);
    await first.must("share 1");
    expect(slice.usage().gpus[0]).toMatchObject({
      unmovableBytes: CONTEXT_SET_UP_BYTES + 8 * MiB,
      swappedBytes: 16 * MiB,
    });
    expect(await usedBytes()).toBeLessThanOrEqual(full.residentBytes);
    await slice.expectIntact(first, 0, 1);
  });

  test("waits to export more than the allowance holds, and moves nothing for it", async () => {
    const { slice, first, full } = await fill("8m");
    await addBlock(first, "16m");
    const answer = first.ask("share 1");
    await expectToWait(answer, LONG_WAIT_MS);
    expect(slice.usage().gpus[0]).toEqual({ ...full, swappedBytes: 16 * MiB });
    slice.allow(LIMIT_BYTES);
    expect((await answer).status).toBe(0);
    await slice.expectIntact(first, 0, 1);
  });

  test("is refused an export that its own lowered limit cannot hold", async () => {
    const { slice, first, full } = await fill("8m");
    await addBlock(first, "16m");
    slice.limit(full.residentBytes);
    expect((await first.ask("share 1")).status).not.toBe(0);
    expect(slice.usage().gpus[0]).toEqual({ ...full, swappedBytes: 16 * MiB });
    await slice.expectIntact(first, 0, 1);
  });

  test("waits for a context that the allowance cannot hold", async () => {
    const { slice, first, full, usedBytes } = await fill("8m");
    const answer = (await slice.client()).ask("context 0 small");
    await expectToWait(answer, LONG_WAIT_MS);
    expect(await usedBytes()).toBeLessThanOrEqual(full.residentBytes);
    slice.allow(LIMIT_BYTES);
    expect((await answer).status).toBe(0);
    await slice.expectIntact(first, 0);
  });

  test.each(["a context", "an export"])(
    "is refused %s if its other memory does not move, and counts as before",
    async (what) => {
      const { slice, first, full } = await fill("64m", "64m");
      await addBlock(first, "8m");
      await slice.host.driver.inject("copyToHost", { status: STATUS.generic });
      const answer = await (what === "an export"
        ? first.ask("share 2")
        : (await slice.client()).ask("context 0 small"));
      expect(answer.status).not.toBe(0);
      expect(slice.usage().gpus[0]).toEqual({ ...full, swappedBytes: 8 * MiB });
      await slice.host.driver.heal();
      await slice.expectIntact(first, 0, 1, 2);
    },
  );
});
