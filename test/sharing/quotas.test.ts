import { expect, test } from "vitest";
import { scrape, startAgent } from "../agent/agent.js";
import {
  Container,
  CONTAINERS,
  describeWith,
  GiB,
  GPUSLICE,
  testHost,
  until,
} from "../support/index.js";
import { configure, expectRefusal, gpusliceAsUser, ps } from "../support/slice-checks.js";
import { untilState } from "./checks.js";

const of = (user: string, memory: string, more = {}) => ({ request: { user, memory, ...more } });

describeWith(CONTAINERS, "users and quotas", () => {
  test("a slice's user is in the listings and the metrics, as text", async () => {
    const host = await testHost();
    configure(host, { userVariable: "HUB_USER" });
    await Container.start(host, { request: { user: "nobody-billed" } });
    const { id } = await Container.start(host, {
      request: { memory: "1g" },
      env: { HUB_USER: 'ada"\u202e', GPUSLICE_USER: "eve" },
    });
    expect(await ps(host)).toMatchObject([
      { id, user: 'ada"\u202e', state: "active", queue: null },
    ]);
    for (const command of [["ps"], ["inspect", id], ["top", "--once"]]) {
      expect((await host.gpuslice(...command)).stdout).toContain('ada"\\u202e');
    }
    await startAgent(host);
    expect(await scrape(host)).toMatch(
      /^gpuslice_slice_info\{.*user="ada\\"\\\\u202e",state="active"\} 1$/m,
    );
  });

  test("check finds the user in the host's userVariable, as the hook does", async () => {
    const host = await testHost({ gpus: 1 });
    configure(host, { userVariable: "HUB_USER", quotas: { ada: { memory: "1g" } } });
    const check = (user) =>
      host.gpuslice("check", "--annotation", "gpuslice.memory=8g", "-e", `HUB_USER=${user}`);
    expect((await check("ada")).stdout).toMatch(/GPU 0: refused: .*"ada"/);
    expect((await check("bob")).stdout).toContain("GPU 0: memory 8 GiB");
  });

  test("only root can charge a command to someone else", async () => {
    const host = await testHost();
    const run = ["run", "--memory", "1g", "--user", "alice", "--"];
    await host.client({}, [GPUSLICE, ...run]);
    expect(await ps(host)).toMatchObject([{ user: "alice" }]);
    const refused = await host.run([...(await gpusliceAsUser(host)), ...run, "true"]);
    expect(refused).toMatchObject({ code: 1, stderr: expect.stringContaining("only root") });
  });

  test("a group's pool counts members by either kind of group, and slices older than its quota", async () => {
    const host = await testHost();
    await host.must([
      "sh",
      "-ec",
      "groupadd lab; useradd -g lab ann; useradd -G lab ben; useradd cy",
    ]);
    const first = await Container.start(host, of("ann", "30g"));
    configure(host, {
      quotas: { "*": { memory: "40g" }, "@lab": { memory: "50g" }, "@gone": { slices: 0 } },
    });
    await expectRefusal(
      host,
      of("ben", "21g"),
      new RegExp(`group \\W+lab\\W+ has left: 30 GiB of 50 GiB is in use \\(${first.id} holds`),
    );
    await Container.start(host, of("cy", "21g"));
    const { id } = await Container.start(host, of("ben", "10g"));
    expect(await host.gpuslice("update", id, "--memory", "21g")).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('group "lab"'),
    });
    await expectRefusal(host, { request: {} }, /counts as its whole GPUs/);

    expect(JSON.parse((await host.gpuslice("quota", "ben", "--json")).stdout)).toMatchObject([
      { quota: "*", user: "ben", usedBytes: 10 * GiB, limitBytes: 40 * GiB, sliceCount: 1 },
      { quota: "@lab", usedBytes: 40 * GiB, slices: [{ user: "ann" }, { user: "ben" }] },
    ]);
    expect((await host.gpuslice("quota")).stdout).toMatch(
      /^cy +\* +21 GiB of 40 GiB +1 .*^@lab +@lab +40 GiB of 50 GiB +2 /ms,
    );
  });

  test("the agent follows the configuration, and keeps the last one that was sound", async () => {
    const host = await testHost();
    configure(host, { quotas: { bob: { slices: 1 } } });
    const agent = await startAgent(host);
    await Container.start(host, of("bob", "1g"));
    const { id } = await Container.start(host, of("bob", "1g", { wait: "true" }));
    expect((await untilState(host, id, "waiting")).queue?.reason).toMatch(/quota/);

    host.write("/etc/gpuslice/config.json", "{");
    await until("a complaint", () => agent.said().includes("keeps its last configuration"));
    configure(host, { quotas: { bob: { slices: 2 } }, guard: "warn" });
    await untilState(host, id, "active");
    expect(await scrape(host)).toContain('guard="warn"');
  });
});
