import { expect, test } from "vitest";
import { CONTAINERS, describeWith, GPUSLICE } from "../support/index.js";
import { ps } from "../support/slice-checks.js";
import { as, runAs, sharedHost } from "./users.js";

describeWith(CONTAINERS, "a slice that the agent makes", () => {
  test("is high only by a quota, or by root's update", async () => {
    const { host } = await sharedHost({
      default: { priority: "high" },
      quotas: { ann: { priority: "high" } },
    });
    const refused = { code: 1, stderr: expect.stringMatching(/above normal.*without root/) };
    const priorities = async () => (await ps(host)).map(({ priority }) => priority);
    await runAs(host, "ann", "--memory", "1g", "--priority", "high");
    await runAs(host, "ben", "--name", "job", "--memory", "1g");
    expect(await priorities()).toEqual(["high", "normal"]);

    const high = ["--priority", "high"];
    expect(await host.run(as("ben", "gpuslice", "run", ...high, "--", "true"))).toMatchObject(
      refused,
    );
    expect(await host.run(as("ben", "gpuslice", "update", "job", ...high))).toMatchObject(refused);
    await host.must(as("ben", "gpuslice", "update", "job", "--priority", "low"));
    expect(await priorities()).toEqual(["high", "low"]);
    await host.must([GPUSLICE, "update", "job", ...high]);
    expect(await priorities()).toEqual(["high", "high"]);
  });
});
