// What Tab offers in bash, through the script that the packages hold.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { startAgent } from "../agent/agent.js";
import { describeWith, GPUSLICE, HOST, type Host, testHost } from "../support/index.js";
import { configure, ps } from "../support/slice-checks.js";
import { PUBLIC_COMMANDS } from "./commands.js";

const PRESS_TAB = `. <(gpuslice completion)
  COMP_WORDS=(gpuslice "$@") COMP_CWORD=$#; _gpuslice_yargs_completions; echo "\${COMPREPLY[@]}"`;

async function hostWithShell() {
  const host = await testHost({ gpus: 1 });
  await host.must(["ln", "-sf", GPUSLICE, "/usr/bin/gpuslice"]);
  const offered = async (line: string) => {
    const { stdout, stderr } = await host.run(["bash", "-c", PRESS_TAB, "-", ...line.split(" ")]);
    expect(stderr).toBe("");
    return (stdout.match(/\S+/g) ?? []).sort();
  };
  return { host, offered };
}

const runIn = (host: Host, ...options: string[]) =>
  host.client({}, [GPUSLICE, "run", "--memory=1g", ...options, "--"]);

describeWith(HOST, "completion", () => {
  test("offers the commands, the options and their values", async () => {
    const { offered } = await hostWithShell();
    const expected = {
      "": expect.arrayContaining(PUBLIC_COMMANDS),
      re: ["report", "resume"],
      "report --by ": ["gpu", "slice", "user"],
      "run --": expect.arrayContaining(["--gpus", "--priority", "--swap", "--user", "--wait"]),
      "doctor --s": expect.arrayContaining(["--swap"]),
      "run --priority ": ["high", "low", "normal"],
      "run --gpus a": ["auto"],
      "update job --priority h": ["high"],
      "update --k": ["--keep"],
      "config s": ["show"],
      "run -- ./tr": [],
    };
    for (const [line, words] of Object.entries(expected))
      expect(await offered(line), line).toEqual(words);
  });

  test("offers the slices that a command can act on", async () => {
    const { host, offered } = await hostWithShell();
    await startAgent(host);
    await runIn(host, "--name=fixed");
    await runIn(host, "--name=model", "--swap");
    await runIn(host, "--name=notebook", "--swap");
    await host.must([GPUSLICE, "suspend", "notebook"]);
    expect(await offered("inspect ")).toEqual(["fixed", "model", "notebook"]);
    expect(await offered("update f")).toEqual(["fixed"]);
    expect(await offered("suspend ")).toEqual(["model"]);
    expect(await offered("resume ")).toEqual(["model", "notebook"]);

    host.write("/run/other.json", '{ "stateDir": "/run/other" }');
    expect(await offered("--config /run/other.json inspect ")).toEqual([]);
    configure(host, { misspelt: true });
    expect(await offered("inspect ")).toEqual([]);
  });

  test("offers the key of a slice whose name the shell would expand", async () => {
    const { host, offered } = await hostWithShell();
    await runIn(host, "--name=$(touch expanded)");
    expect(await offered("inspect ")).toEqual([(await ps(host))[0].key]);
    expect(existsSync(join(host.dir, "expanded"))).toBe(false);
  });
});
