/**
 * What tests import. docs/testing.md explains it.
 *
 *   describeWith(CONTAINERS, "a slice", () => {
 *     test("refuses what is over its limit", async () => {
 *       const host = await testHost();
 *       const container = await Container.start(host, { request: { memory: "2g" } });
 *       const client = await container.client();
 *       await client.must("context");
 *       expect((await client.ask("alloc 6g")).status).toBe(OUT_OF_MEMORY);
 *       expect((await host.driver.truth()).peakBytes).toBeLessThanOrEqual(2 * GiB);
 *     });
 *   });
 */
import { afterAll, beforeAll, onTestFinished } from "vitest";
import { Host, type HostOptions } from "./host.js";

export * from "./bundle.js";
export * from "./cgroups.js";
export * from "./client.js";
export * from "./container.js";
export * from "./driver.js";
export * from "./elf.js";
export * from "./host.js";
export * from "./machine.js";
export * from "./needs.js";
export * from "./paths.js";
export * from "./processes.js";
export * from "./rootfs.js";

/** A host that stops when the running test ends. */
export async function testHost(options?: HostOptions): Promise<Host> {
  const host = await Host.start(options);
  onTestFinished(() => host.stop());
  return host;
}

/** A host for all the tests of a suite. Call the result inside a test or hook. */
export function suiteHost(options?: HostOptions): () => Host {
  let host: Host | undefined;
  beforeAll(async () => {
    host = await Host.start(options);
  });
  afterAll(() => host?.stop());
  return () => {
    if (!host) throw new Error("the suite's host has not started");
    return host;
  };
}
