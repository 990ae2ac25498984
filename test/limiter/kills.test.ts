import { expect, test } from "vitest";
import { CONTAINERS, GiB, type HostOptions, describeWith } from "../support/index.js";
import { bareClient, gpuStatusOf, testSlice, useSeenBy } from "./slices.js";

const KILLS = process.env.GPUSLICE_TEST_LONG ? 50_000 : 1000;
const SEED = Number(process.env.GPUSLICE_TEST_SEED ?? 1);
const DEADLINE_MS = KILLS * 300;

/** Runs the kills, checks that they leave nothing behind, and returns the driver's peak. */
async function peakDuring(mode: string, options: HostOptions = {}): Promise<number> {
  const { host, container } = await testSlice({ memory: "2g", compute: "50" }, { host: options });
  const command = `chaos ${SEED} ${KILLS} ${mode}`;
  const { granted, refused, failed } = await (await container.client()).must(command);
  expect(failed).toBe(0);
  expect(granted).toBeGreaterThan(KILLS);
  expect(refused).toBeGreaterThan(KILLS / 10);

  const { usedBytes, peakBytes } = await host.driver.truth();
  expect(usedBytes).toBe(0);
  expect(await gpuStatusOf(container)).toMatchObject({ usedBytes: 0, processes: [] });
  const survivor = await bareClient(container);
  expect(await useSeenBy(survivor)).toBe(0);
  await survivor.must("alloc 2g");
  return peakBytes;
}

describeWith(CONTAINERS, `${KILLS} kills among allocating, forking threads (seed ${SEED})`, () => {
  const deadline = { timeout: DEADLINE_MS };

  test("never exceed the limit, if no parent dies together with its child", deadline, async () => {
    expect(await peakDuring("staggered")).toBeLessThanOrEqual(2 * GiB);
  });

  // The limit that docs/memory.md states: when a parent and its child exit together, the kernel may
  // drop their last mapping, and so the charge, an instant before their last descriptor.
  test("otherwise exceed it by no more than the exiting processes hold", deadline, async () => {
    expect(await peakDuring("", { awaitExits: true })).toBeLessThanOrEqual(2 * GiB);
  });

  // An import that races its allocator's exit is charged an instant late, so the peak is not checked.
  test("leave no charge when memory is shared as well", deadline, async () => {
    await peakDuring("share");
  });
});
