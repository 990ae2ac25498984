// The schemas of stored files let unknown keys pass, for the sake of later versions. So validation
// alone would not notice a key that gpuslice writes and its schema lacks.
import { readFileSync } from "node:fs";
import { Ajv } from "ajv";
import { expect, test } from "vitest";
import { slicePaths } from "../../hook/store/paths.js";
import historySchema from "../../oci-config/history.schema.json";
import sliceSchema from "../../oci-config/slice.schema.json";
import { startAgent } from "../agent/agent.js";
import {
  Container,
  CONTAINERS,
  describeWith,
  GPUSLICE,
  testHost,
  until,
} from "../support/index.js";
import { configure, ps, STATE } from "../support/slice-checks.js";

function expectDeclared(schema: object, document: object) {
  const closed = JSON.parse(JSON.stringify(schema), (_, node) =>
    node?.type === "object" ? { additionalProperties: false, ...node } : node,
  );
  const validate = new Ajv({ allowUnionTypes: true }).compile(closed);
  expect(validate(document), JSON.stringify(validate.errors)).toBe(true);
  expect(validate({ ...document, undeclared: 1 })).toBe(false);
}

describeWith(CONTAINERS, "the schemas", () => {
  test("declare every key in the records and the history of slices of every kind", async () => {
    const host = await testHost({ gpus: 1 });
    configure(host, { quotas: { "@root": { slices: 9 } } });
    await startAgent(host);
    const start = (request: Record<string, string>) => Container.start(host, { request });
    const limits = { memory: "70g", compute: "30", weight: "200", priority: "high" };
    const fixed = await start({ ...limits, gpus: "auto", user: "root" });
    const swapping = await start({ memory: "1g", swap: "true" });
    const waiting = await start({ memory: "70g", wait: "1h" });
    await (await swapping.client()).must("context 0 small");
    await host.must([GPUSLICE, "update", fixed.id, "--memory=60g"]);
    await host.must([GPUSLICE, "suspend", swapping.id]);

    const slices = await ps(host);
    expect(slices.map(({ state }) => state)).toEqual(["active", "suspended", "waiting"]);
    for (const { key } of slices) {
      const text = readFileSync(host.path(slicePaths(STATE, key).record), "utf8");
      expectDeclared(sliceSchema, JSON.parse(text));
    }

    for (const container of [waiting, swapping, fixed]) await container.remove();
    const entries = await until("the history", async () => {
      const { stdout } = await host.run(["sh", "-c", "cat /var/lib/gpuslice/history/*.jsonl"]);
      const lines = stdout.match(/^.*\n/gm) ?? [];
      return lines.length >= slices.length && lines;
    });
    for (const entry of entries) expectDeclared(historySchema, JSON.parse(entry));
  });
});
