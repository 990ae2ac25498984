import { expect, test } from "vitest";
import { describeWith, GPUSLICE, HOST, program, testHost } from "../support/index.js";

describeWith([...HOST, program("script")], "top", () => {
  test("shows a long name whole in a wide terminal and in a pipe, and cuts it in a narrow one", async () => {
    const host = await testHost({ gpus: 1 });
    const name = "research-llama-70b-finetune-with-a-long-descriptive-name-0001";
    await host.client({}, [GPUSLICE, "run", "--name", name, "--memory", "1g", "--"]);
    const inTerminal = (columns: number) =>
      host.must(["script", "-qec", `stty cols ${columns}; ${GPUSLICE} top --once`, "/dev/null"]);
    expect(await inTerminal(120)).toContain(name);
    expect(await host.must([GPUSLICE, "top"])).toContain(name);
    expect(await inTerminal(80)).toMatch(/research-llama\S*~ .* 1\.0 GiB/);
  });
});
