import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { scrape, startAgent } from "../agent/agent.js";
import { describeWith, GPUSLICE, HOST, testHost } from "../support/index.js";

describeWith(HOST, "the Node inside the executable", () => {
  test("ignores NODE_OPTIONS, and passes it on to a command", async () => {
    const host = await testHost({ gpus: 1 });
    const [script, trace] = [join(host.dir, "script.cjs"), join(host.dir, "it-ran")];
    writeFileSync(script, `require("fs").writeFileSync(${JSON.stringify(trace)}, "")`);
    const env = { NODE_OPTIONS: `--require ${script}` };
    const command = [GPUSLICE, "run", "--memory", "1g", "--", "printenv", "NODE_OPTIONS"];
    expect(await host.must(command, { env })).toBe(`${env.NODE_OPTIONS}\n`);
    expect(existsSync(trace)).toBe(false);
  });

  test("opens no debugger on SIGUSR1, and goes on", async () => {
    const host = await testHost({ gpus: 1 });
    const agent = await startAgent(host);
    agent.child.kill("SIGUSR1");
    for (let scrapes = 0; scrapes < 3; scrapes++) await scrape(host);
    const sockets = await host.must(["cat", "/proc/net/tcp"]);
    const listening = [...sockets.matchAll(/:(\w{4}) 0+:0000 0A/g)];
    expect(listening.map(([, port]) => parseInt(port, 16))).toEqual([9477]);
    expect(agent.said()).not.toContain("Debugger");
  });
});
