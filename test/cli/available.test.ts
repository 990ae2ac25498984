import { expect, test } from "vitest";
import { scrape, startAgent } from "../agent/agent.js";
import {
  Container,
  CONTAINERS,
  CONTEXT_BYTES,
  describeWith,
  GiB,
  GPUSLICE,
  H100,
  testHost,
} from "../support/index.js";

describeWith(CONTAINERS, "the memory that a new slice can have", () => {
  test("leaves out what is in use outside any limit, while freeBytes does not", async () => {
    const host = await testHost({ gpus: 1 });
    const limited = await Container.start(host, { request: { memory: "10g" } });
    const unlimited = await Container.start(host, { request: { weight: "200" } });
    await (await limited.client()).must("context", "alloc 4g");
    await (await unlimited.client()).must("context", "alloc 8g");
    await (await host.client()).must("context", "alloc 40g");

    const freeBytes = H100.usableBytes - 10 * GiB;
    const availableBytes = freeBytes - 48 * GiB - 2 * CONTEXT_BYTES;
    const gpus = JSON.parse(await host.must([GPUSLICE, "gpus", "--json"]));
    expect(gpus).toMatchObject([{ freeBytes, availableBytes }]);
    expect(await host.must([GPUSLICE, "gpus"])).toMatch(
      /FREE +AVAILABLE.*\n.*70839 MiB +20651 MiB/,
    );
    expect(await host.must([GPUSLICE, "top"])).toContain(" 20 GiB free");
    await startAgent(host);
    expect(await scrape(host)).toMatch(new RegExp(`_available_bytes{.*} ${availableBytes}\n`));
    await host.must([GPUSLICE, "run", "--memory", "60g", "--", "true"]);
  });

  test("is none where the compute mode admits nobody", async () => {
    const host = await testHost({ gpus: 1 });
    await host.driver.setMode(0, { compute: "prohibited" });
    const gpus = JSON.parse(await host.must([GPUSLICE, "gpus", "--json"]));
    expect(gpus).toMatchObject([{ freeBytes: H100.usableBytes, availableBytes: 0 }]);
  });
});
