// A configuration file with every setting of the earlier build, in each encoding that it read.
// Both builds run the same checks, which shows that the file and the expected values are right.
import { copyFileSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { scrape } from "../agent/agent.js";
import {
  describeWith,
  EARLIER,
  earlierBuild,
  GiB,
  GPUSLICE,
  H100,
  HOST,
  SIM,
  testHost,
  until,
} from "../support/index.js";

/** `slurm.compute` needs a cluster to show, so upgrade-engines.test.ts checks its effect. */
const CONFIG = `{
  "$schema": "config.schema.json",
  // Für alle Benutzer
  "stateDir": "/run/état",
  "logFile": "/var/log/other.log",
  "nvmlLibrary": "/run/libnvidia-ml.so.1",
  "default": { "memory": "2g", "compute": 30, "weight": 200 },
  "maximum": { "memory": "40g", "compute": "80%", "weight": "400" },
  "reservedMemory": "1g", /* for the display */
  "overcommit": { "memory": 2, "compute": 1.5 },
  "readEnvironment": false,
  "chargeManagedMemory": false,
  "guard": "warn",
  "slurm": { "compute": "cap" },
}
`;
const WINDOWS_TEXT = `\ufeff${CONFIG.replaceAll("\n", "\r\n")}`;

const ENCODINGS = {
  "UTF-8": Buffer.from(CONFIG),
  "UTF-8 with a byte-order mark": Buffer.from(WINDOWS_TEXT),
  "UTF-16LE": Buffer.from(WINDOWS_TEXT, "utf16le"),
  "UTF-16BE": Buffer.from(WINDOWS_TEXT, "utf16le").swap16(),
};

for (const [build, executable] of Object.entries({ earlier: EARLIER, current: GPUSLICE })) {
  describeWith([...HOST, earlierBuild], `the ${build} build obeys every earlier setting`, () => {
    test.each(Object.entries(ENCODINGS))("in %s", async (_, bytes) => {
      const host = await testHost({ gpus: 1 });
      await host.must(["mkdir", "-p", "/etc/gpuslice"]);
      writeFileSync(host.path("/etc/gpuslice/config.json"), bytes);
      copyFileSync(join(SIM, "libnvidia-ml.so.1"), host.path("/run/libnvidia-ml.so.1"));
      const json = async (...args) => JSON.parse(await host.must([executable, ...args, "--json"]));
      const statusOfRun = async (...limits) =>
        (await host.run([executable, "run", ...limits, "--", "true"])).code;

      for (const limit of ["--memory=41g", "--compute=81", "--weight=401"]) {
        expect(await statusOfRun(limit), limit).not.toBe(0);
      }
      const client = await host.client({}, [executable, "run", "--name=job", "--"]);
      expect(await json("ps")).toMatchObject([
        { gpus: [{ limitBytes: 2 * GiB, computePercent: 30, weight: 200 }] },
      ]);
      await client.must("context", "alloc 4g managed");
      expect(await statusOfRun("--memory=40g", "--compute=80", "--weight=400")).toBe(0);
      expect(await json("gpus")).toMatchObject([{ capacityBytes: 2 * (H100.usableBytes - GiB) }]);
      expect(await json("check", "--env=GPUSLICE_MEMORY=8g")).toEqual(await json("check"));
      expect(readdirSync(host.path("/run/état/slices"))).not.toEqual([]);
      expect(readFileSync(host.path("/var/log/other.log"), "utf8")).toContain('"job"');

      const agent = host.spawn([executable, "agent"]);
      expect(await until("metrics", () => scrape(host).catch(() => ""))).toContain('guard="warn"');
      // The earlier build loads NVML into the agent, and this one into the agent's child.
      const children = readFileSync(`/proc/${agent.pid}/task/${agent.pid}/children`, "utf8");
      const maps = [agent.pid, ...(children.match(/\d+/g) ?? [])].map((pid) =>
        readFileSync(`/proc/${pid}/maps`, "utf8"),
      );
      expect(maps.join("")).toContain("/run/libnvidia-ml.so.1");
    });
  });
}
