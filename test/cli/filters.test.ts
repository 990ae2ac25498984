import { beforeAll, expect, test } from "vitest";
import { Container, CONTAINERS, describeWith, suiteHost } from "../support/index.js";

describeWith(CONTAINERS, "ps", () => {
  const host = suiteHost();
  const ids = {};
  const ps = (filters, ...flags) =>
    host().gpuslice("ps", ...flags, ...filters.flatMap((filter) => ["--filter", filter]));

  beforeAll(async () => {
    for (const [name, user, gpu] of [
      ["web-1", "alice", 0],
      ["web-2", "bob", 1],
      ["train", "alice", 1],
    ]) {
      const options = {
        request: { memory: "1g", user },
        gpus: [gpu],
        annotations: { "nerdctl/name": name },
      };
      ids[name] = (await Container.start(host(), options)).id;
    }
  });

  test.each([
    [[], ["web-1", "web-2", "train"]],
    [["name=web"], ["web-1", "web-2"]],
    [["name=^/train$"], ["train"]],
    [["user=alice", "gpu=1"], ["train"]],
    [
      ["user=bob", "user=alice", "name=web"],
      ["web-1", "web-2"],
    ],
    [["user=ali"], []],
    [["status=running", "state=waiting", "engine=containerd", "gpu=0"], ["web-1"]],
    [["state=waiting"], []],
    [["engine=docker"], []],
  ])("-q with %j lists %j", async (filters, names) => {
    expect(await ps(filters, "-q")).toMatchObject({
      code: 0,
      stdout: names.map((name) => `${ids[name]}\n`).join(""),
    });
  });

  test("filters the table and JSON too, by the start of an id or by UUID", async () => {
    const listed = JSON.parse((await ps([`gpu=${host().gpu(0).uuid}`], "--json")).stdout);
    expect(listed).toMatchObject([{ name: "web-1" }]);
    expect((await ps([`id=${ids.train.slice(0, -1)}`])).stdout).toMatch(/^NAME.*\ntrain .*\n$/);
  });

  test.each([
    ["usr=alice", "did you mean user?"],
    ["alice", "KEY=VALUE"],
    ["id=", "is empty"],
    ["name=*web", "not a regular expression"],
    ["gpu=0,1", "repeat --filter"],
    ["status=exited", "active, running, waiting"],
  ])("refuses --filter %s", async (filter, words) => {
    expect(await ps([filter], "-q")).toMatchObject({
      code: 2,
      stdout: "",
      stderr: expect.stringContaining(words),
    });
  });
});
