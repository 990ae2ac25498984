// Runs the earlier build and this one side by side. Whatever a script could use of the earlier one
// must still be there, with the same type and value. This build may have more.
import { beforeAll, expect, test } from "vitest";
import { logOf, scrape } from "../agent/agent.js";
import {
  Container,
  CONTAINERS,
  describeWith,
  EARLIER,
  earlierBuild,
  GPUSLICE,
  type Host,
  suiteHost,
  testHost,
  until,
} from "../support/index.js";
import { ps } from "../support/slice-checks.js";

const NEEDS = [...CONTAINERS, earlierBuild];

/** Sentences for people, which may be reworded. */
const FREE_TEXT = /\.(detail|remedy|fault)$/;
/** Utilization moves between two readings. This still tells a percentage from a ratio. */
const UTILIZATION_SLACK_POINTS = 30;

/** Flattens a JSON value into its leaves, by path. The doctor's findings are keyed by their check. */
function leavesOf(value, path = ""): [path: string, leaf: unknown][] {
  if (value === null || typeof value !== "object") return [[path, value]];
  const kind: [string, unknown] = [path, Array.isArray(value) ? "an array" : "an object"];
  const children = Object.entries<{ check?: string } | null>(value);
  return [kind, ...children.flatMap(([key, one]) => leavesOf(one, `${path}.${one?.check ?? key}`))];
}

/** Reads the earlier build before and after this one, so a figure that grows must lie between. */
async function expectSuperset(read: (executable: string) => Promise<Map<string, unknown>>) {
  const [before, current, after] = [await read(EARLIER), await read(GPUSLICE), await read(EARLIER)];
  expect(before.size).toBeGreaterThan(1);
  for (const [path, old] of before) {
    const found = current.get(path);
    expect(typeof found, path).toBe(typeof old);
    if (typeof old === "number" && /utilization|seconds/i.test(path)) {
      const scale = path.includes("_ratio") ? 0.01 : 1;
      const slack = path.includes("utilization") ? UTILIZATION_SLACK_POINTS * scale : 0;
      const ends = [old, Number(after.get(path))];
      expect(found, path).toBeGreaterThanOrEqual(Math.min(...ends) - slack);
      expect(found, path).toBeLessThanOrEqual(Math.max(...ends) + slack);
    } else if (typeof old !== "string" || !FREE_TEXT.test(path)) {
      expect(found, path).toBe(old);
    }
  }
}

/** Slices of the earlier build with every kind of figure: capped, refused, unlimited, and outside. */
async function populate(host: Host) {
  const request = { memory: "40g", compute: "70", weight: "300" };
  const annotations = { "nerdctl/name": "trainer" };
  const trainer = await (
    await Container.start(host, { request, annotations, executable: EARLIER })
  ).client();
  await trainer.must("context", "alloc 30g", "alloc 1g managed", "hog");
  await trainer.ask("alloc 30g");
  const batch = await host.client({}, [
    EARLIER,
    ...words("run --name batch --gpus 1 --weight 50 --"),
  ]);
  await batch.must("context", "hog");
  await (await host.client()).must(`context ${host.gpu(0).cudaIndex}`, "alloc 5g");
  await until("the slices to be metered", async () => {
    const gpus = (await ps(host, [EARLIER])).flatMap((slice) => slice.gpus);
    return gpus.every((gpu) => gpu.busySeconds > 2) && gpus.some((gpu) => gpu.throttledSeconds > 0);
  });
}

const words = (line: string) => line.split(" ");

const JSON_COMMANDS = [
  "ps --json",
  "inspect trainer --json",
  "inspect batch --json",
  "gpus --json",
  "gpus --pick --memory 8g --compute 20 --json",
  "top --json",
  "update trainer --memory 40g --compute 70 --weight 300 --json",
  "update batch --memory max --compute max --json",
  "check --annotation gpuslice.memory=8g --annotation gpuslice.compute=30 --env GPUSLICE_WEIGHT=5 --json",
  "check --annotation gpuslice.memory=0=50%,1=4g -e CUDA_DEVICE_SM_LIMIT_1=20 --json",
  "doctor --no-proof --prefix /run/prefix --json",
  "doctor --proof --gpu 1 --json",
];

const SETUP = "--dry-run --prefix /run/prefix --file /run/engine.conf";
const OTHER_COMMANDS: [line: string, status: number][] = [
  ["--version", 0],
  ["-h", 0],
  ["completion", 0],
  ["ps --config /run/config.json", 0],
  ["top --once --interval 2", 0],
  ["run --memory 1g --compute 10 --weight 5 --gpus 1 --name brief --quiet -- true", 0],
  ["run -q --weight 5 -- true", 0],
  ["run --weight 5 -- no-such-program", 127],
  ["run --memory 100% -- true", 1],
  ["inspect nobody", 1],
  ["check --annotation gpuslice.memory=8", 2],
  ["agent --listen no:port", 2],
  ...["docker", "containerd"].flatMap((engine): [string, number][] => [
    [`install ${engine} ${SETUP} --default --runtime /bin/true`, 0],
    [`install ${engine} ${SETUP} --no-default --runtime /bin/true`, 0],
    [`uninstall ${engine} ${SETUP}`, 0],
  ]),
  [`install podman ${SETUP}`, 0],
  [`uninstall podman ${SETUP}`, 0],
  [`install slurm ${SETUP} --slurm-conf /run/slurm.conf --include /run/no-headers`, 1],
  [`uninstall slurm ${SETUP} --slurm-conf /run/slurm.conf`, 0],
  ["slurm check --memory 8g --compute 10", 0],
];

/** Runtimes and the Slurm plugin call these. The other upgrade tests have them do so. */
const CALLED_BY_ENGINES = /^(hook|slurm)\b/;
const GLOBAL_FLAGS = ["--config", "--help", "-h", "--version"];

/** Every subcommand with its flags, as `--help` lists them. */
async function flagsByCommand(host: Host, executable: string, command: string[] = []) {
  const help = await host.must([executable, ...command, "--help"]);
  const flags = [...help.matchAll(/^ +(?:(-\w), )?(--[\w-]+)(?= {2}|$)/gm)].flatMap(
    ([, ...names]) => names.filter(Boolean),
  );
  let found = new Map([[command.join(" "), flags]]);
  const listed = /^Commands:\n((?:.+\n)+)/m.exec(help)?.[1] ?? "";
  const prefix = ["gpuslice", ...command].join(" ");
  for (const [, name] of listed.matchAll(new RegExp(`^ +${prefix} (\\S+)`, "gm"))) {
    if (name === "completion") continue; // yargs prints the script in place of its help
    found = new Map([...found, ...(await flagsByCommand(host, executable, [...command, name]))]);
  }
  return found;
}

/** Each metric's type, and each series' value under its name and labels. */
function parseMetrics(text: string) {
  const types = [...text.matchAll(/^# TYPE (\w+) (\w+)$/gm)].map(([, name, type]) => [name, type]);
  const series = [...text.matchAll(/^(\w+)(?:\{(.*)\})? (\S+)$/gm)].map(
    ([, name, labels, value]) => ({
      name,
      labels: (labels?.split(",") ?? []).map((label) => label.replace(/^version=.*/, "version")),
      value: Number(value),
    }),
  );
  return { types, series };
}

describeWith(NEEDS, "beside the earlier build, this one has", () => {
  const host = suiteHost({ gpus: 2 });
  beforeAll(async () => {
    host().write("/run/config.json", "{}");
    host().write("/run/slurm.conf", "ClusterName=test\n");
    await populate(host());
  });

  test("every subcommand and flag, and the tests below try each", async () => {
    const earlier = await flagsByCommand(host(), EARLIER);
    const current = await flagsByCommand(host(), GPUSLICE);
    expect(earlier.get("install docker")).toContain("--dry-run");
    const lines = [...JSON_COMMANDS, ...OTHER_COMMANDS.map(([line]) => line)];
    for (const [command, flags] of earlier) {
      expect(current.get(command), command).toEqual(expect.arrayContaining(flags));
      if (CALLED_BY_ENGINES.test(command)) continue;
      const tried = lines.filter((line) => line.startsWith(command)).flatMap(words);
      expect([...tried, ...GLOBAL_FLAGS], command).toEqual(expect.arrayContaining(flags));
    }
  });

  test.each(JSON_COMMANDS)("every key and value of `%s`", async (line) => {
    await expectSuperset(async (executable) => {
      const { code, stdout } = await host().run([executable, ...words(line)]);
      return new Map([["exit status", code], ...leavesOf(JSON.parse(stdout))]);
    });
  });

  test("every metric, with its type, labels and value", async () => {
    const ports = { [EARLIER]: 9001, [GPUSLICE]: 9002 };
    const read = (executable) => scrape(host(), `http://127.0.0.1:${ports[executable]}/metrics`);
    for (const [executable, port] of Object.entries(ports)) {
      host().spawn([executable, "agent", "--listen", `127.0.0.1:${port}`]);
      await until("the agent to answer", () => read(executable).catch(() => ""));
    }
    const wanted = parseMetrics(await read(EARLIER)).series;
    expect(wanted.map(({ name }) => name)).toContain("gpuslice_slice_compute_cap_ratio");

    await expectSuperset(async (executable) => {
      const { types, series } = parseMetrics(await read(executable));
      const values = wanted.map(({ name, labels }) => {
        const matching = series.filter(
          (one) => one.name === name && labels.every((label) => one.labels.includes(label)),
        );
        expect(matching, `${name}{${labels.join()}}`).toHaveLength(1);
        return [`${name}{${labels.join()}}`, matching[0].value];
      });
      return new Map([...types, ...values]);
    });
  });

  // Last, since `run` leaves slices of this build, which the earlier one need not be able to read.
  test.each(OTHER_COMMANDS)("the same exit status for `%s`", async (line, status) => {
    for (const executable of [EARLIER, GPUSLICE]) {
      const { code, stderr } = await host().run([executable, ...words(line)]);
      expect(code, `${executable}: ${stderr}`).toBe(status);
      expect(stderr).not.toContain("Unknown argument");
    }
  });
});

describeWith(NEEDS, "this build's log", () => {
  /** The keys logged for a slice that is admitted, resized and released, and for a refusal. */
  async function logKeysOf(executable: string) {
    const host = await testHost({ gpus: 1 });
    const container = await Container.start(host, { request: { memory: "2g" }, executable });
    await host.must([executable, "update", container.id, "--memory=4g"]);
    await Container.run(host, { request: { memory: "200g" }, executable });
    await container.remove();
    return leavesOf(logOf(host)).map(([path, leaf]) => `${path}: ${typeof leaf}`);
  }

  test("has every key of the earlier build's", async () => {
    const earlier = await logKeysOf(EARLIER);
    expect(earlier).toContain(".3.msg: string");
    expect(await logKeysOf(GPUSLICE)).toEqual(expect.arrayContaining(earlier));
  });
});
