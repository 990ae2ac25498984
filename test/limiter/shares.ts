/**
 * Waiting for a division of GPU time. A loaded machine delays the pacing thread now and then, so
 * the tests look for a stretch in which the shares are right, and give it a long while to come.
 */
import { expect } from "vitest";
import { type Client, type Container, type Host, until } from "../support/index.js";
import { clientAfter } from "./slices.js";

const STRETCH_MS = 1500;
export const PATIENCE = { timeout: 60_000, interval: 100 };

/** A client with endless work. */
export function hogIn(container: Container): Promise<Client> {
  return clientAfter(container, "context", "hog");
}

/** Each set of host PIDs gets its percentage of GPU 0, to within 5 points. */
export async function expectShares(
  host: Host,
  ...expected: (readonly [pids: readonly number[], percent: number])[]
): Promise<void> {
  const sets = expected.map(([pids]) => pids);
  await expect
    .poll(async () => (await host.driver.shares(sets, STRETCH_MS)).map((s) => s * 100), PATIENCE)
    .toEqual(expected.map(([, percent]): unknown => expect.closeTo(percent, -1)));
}

export async function untilPaused(host: Host, { hostPid }: Client): Promise<void> {
  await until("a pause", async () =>
    (await host.driver.process(hostPid)).groups.some(({ paused }) => paused),
  );
}
