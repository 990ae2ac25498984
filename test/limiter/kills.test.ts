import { expect, test } from "vitest";
import { CONTAINERS, GiB, describeWith } from "../support/index.js";
import { bareClient, gpuStatusOf, testSlice, useSeenBy } from "./slices.js";

const KILLS = process.env.GPUSLICE_TEST_LONG ? 50_000 : 1000;
const SEED = Number(process.env.GPUSLICE_TEST_SEED ?? 1);
const DEADLINE_MS = KILLS * 300;

/** Runs the storm, checks that nothing is left of it, and returns the driver's peak. */
async function storm(command: string): Promise<number> {
  // When a parent and its child end together, the kernel may drop their last mapping, and so the
  // charge, an instant before their last descriptor. That memory is on its way out regardless.
  const options = { host: { awaitExits: true } };
  const { host, container } = await testSlice({ memory: "2g", compute: "50" }, options);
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
  test(
    "hang nobody, never pass the limit and leave no charge",
    { timeout: DEADLINE_MS },
    async () => {
      expect(await storm(`chaos ${SEED} ${KILLS}`)).toBeLessThanOrEqual(2 * GiB);
    },
  );

  // An import that races its allocator's end is charged an instant late, so no peak is promised.
  test("leave no charge when memory is shared as well", { timeout: DEADLINE_MS }, async () => {
    await storm(`chaos ${SEED} ${KILLS} share`);
  });
});
