import { join } from "node:path";
import { expect, test } from "vitest";
import { parseReport } from "../../hook/gpu/report.js";
import { describeWith, HOST, NATIVE, testHost } from "../support/index.js";

describeWith(HOST, "the distances between GPUs", () => {
  test("put NVLink first, then one switch, one CPU and two, and are symmetric", async () => {
    const linked = { name: "NVIDIA H100 NVL" };
    const host = await testHost({ gpus: [linked, {}, {}, {}, {}, linked] });
    const query = [join(NATIVE, "gpuslice-query"), "topology", "libnvidia-ml.so.1"];
    const { readings } = parseReport(await host.must(query));
    const table = readings.map(({ distances }) => host.gpus.map(({ uuid }) => distances?.[uuid]));
    expect(table[0]).toEqual([undefined, 11, 41, 41, 51, 0]);
    expect(table).toEqual(table.map((_, column) => table.map((row) => row[column])));
  });
});
