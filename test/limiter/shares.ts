/**
 * Checks how GPU time is divided in the steady state: a fixed warm-up, then one measurement over a
 * fixed span, with no retry.
 *
 * The simulated driver counts GPU time exactly. The only noise is a throttle thread or a client
 * that waits for a CPU, so vitest.config.ts runs the files that measure time with nothing beside them.
 */
import { setTimeout as sleep } from "node:timers/promises";
import { expect, inject } from "vitest";
import { type Client, type Container, type Host, until } from "../support/index.js";
import { clientAfter } from "./slices.js";

/** A slice runs unthrottled for its first half second. Under a cap of 30 it has repaid that in 3 s. */
const WARM_UP_MS = 3500;
export const SPAN_MS = 3000;
const TOLERANCE_POINTS = 3;

/** A client with endless work. */
export function hogIn(container: Container): Promise<Client> {
  return clientAfter(container, "context", "hog");
}

/** Waits for the steady state. Under a cap below 30, call it twice: repaying takes longer. */
export async function warmUp(): Promise<void> {
  expect(inject("runsAlone"), "add this file to TIMING_TESTS in vitest.config.ts").toBe(true);
  await sleep(WARM_UP_MS);
}

/** After the warm-up, each set of host PIDs gets its percentage of GPU 0. */
export async function expectShares(
  host: Host,
  ...expected: (readonly [pids: readonly number[], percent: number])[]
): Promise<void> {
  await warmUp();
  const shares = await host.driver.shares(
    expected.map(([pids]) => pids),
    SPAN_MS,
  );
  for (const [index, [, percent]] of expected.entries()) {
    const measured = 100 * shares[index];
    const message = `a share of ${measured.toFixed(1)}% should be ${percent}%`;
    expect(Math.abs(measured - percent), message).toBeLessThanOrEqual(TOLERANCE_POINTS);
  }
}

export async function untilPaused(host: Host, { hostPid }: Client): Promise<void> {
  await until("a pause", async () =>
    (await host.driver.process(hostPid)).groups.some(({ paused }) => paused),
  );
}
