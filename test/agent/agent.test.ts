import { expect, test } from "vitest";
import {
  Container,
  CONTAINERS,
  describeWith,
  OUT_OF_MEMORY,
  STATUS,
  testHost,
  until,
} from "../support/index.js";
import { killOf, scrape, startAgent, valueOf } from "./agent.js";
import { asNobody } from "../support/nobody.js";

describeWith(CONTAINERS, "the agent", () => {
  test("listens on loopback unless told, and explains an address it cannot have", async () => {
    const host = await testHost({ gpus: 1 });
    expect((await startAgent(host)).said()).toContain("metrics at http://127.0.0.1:9477/metrics");
    await expect(startAgent(host)).rejects.toThrow(/EADDRINUSE.*--listen/);
    await expect(startAgent(host, "--listen", "a:b")).rejects.toThrow(/is not an address/);
    await expect(scrape(host, "http://127.0.0.1:9477/")).rejects.toThrow(/404/);

    const other = await startAgent(host, "--listen", "127.0.0.2:0");
    expect(await scrape(host, /http\S+/.exec(other.said())![0])).toContain("gpuslice_agent_info");
  });

  test("needs root for the guard alone", async () => {
    const host = await testHost({ gpus: 1 });
    const refused = await host.run([...asNobody(host), "agent"]);
    expect(refused).toMatchObject({ code: 1, stderr: expect.stringContaining("needs root") });
    host.write("/etc/gpuslice/config.json", '{"guard": "off"}');
    host.spawn([...asNobody(host), "agent"]);
    expect(await until("metrics", () => scrape(host).catch(() => ""))).toContain('guard="off"');
  });

  test("outlasts a failing driver, and the limits hold after its death", async () => {
    const host = await testHost({ gpus: 1 });
    const container = await Container.start(host, { request: { memory: "2g" } });
    const [honest, offender] = [await container.client(), await container.client()];
    const agent = await startAgent(host);
    await host.driver.inject("processList", { status: STATUS.generic });
    await until("a complaint", () => agent.said().includes("the guard cannot check GPU 0"));
    expect(valueOf(await scrape(host), "unreadable_gpus")).toBe(1);

    await host.driver.heal();
    await offender.must("context", "alloc 4g raw");
    await killOf(host, offender.hostPid);
    agent.child.kill("SIGKILL");
    await agent.ended;
    await honest.must("context");
    expect((await honest.ask("alloc 2g")).status).toBe(OUT_OF_MEMORY);
  });
});
