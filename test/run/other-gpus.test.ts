import { expect, test } from "vitest";
import { CONTAINERS, GPUSLICE, describeWith, testHost } from "../support/index.js";

describeWith(CONTAINERS, "a GPU that is visible but not the slice's", () => {
  test("shows no memory and no load, whatever runs on it", async () => {
    const host = await testHost({ gpus: 2 });
    const neighbour = await host.client();
    await neighbour.must(`context ${host.gpu(0).cudaIndex}`, "alloc 3g", "hog", "sleep 500");
    const run = [GPUSLICE, "run", "--gpus", "1", "--memory", "8g", "--"];
    const query = "--query-gpu=memory.total,memory.used,memory.free,utilization.gpu";
    expect(await host.must([...run, "nvidia-smi", query])).toBe("0, 0, 0, 0\n8192, 0, 8192, 0\n");
    const cuda = ["env", "CUDA_VISIBLE_DEVICES=0", "gpu-client", "device 0"];
    expect(JSON.parse(await host.must([...run, ...cuda]))).toMatchObject({
      status: 0,
      total: 1024,
    });
    const nvml = await host.must([...run, "gpu-client", "nvml-memory 0"]);
    expect(JSON.parse(nvml)).toMatchObject({ status: 0, total: 1024, used: 0 });
  });
});
