import fc from "fast-check";
import { expect, test } from "vitest";
import { docker } from "../../../hook/install/docker.js";
import { podman } from "../../../hook/install/podman.js";
import { fakeHost, wrapperOf } from "./fake-host.js";

const FILE = "/etc/docker/daemon.json";
const TOOLKIT = "/etc/nvidia-container-runtime/config.toml";
const OURS = { path: wrapperOf("docker") };
const hostWith = (daemon, ...rest) => fakeHost({ [FILE]: JSON.stringify(daemon) }, ...rest);

test.each([undefined, "", "\n", "{}", '{"runtimes": null}'])("starts from %j", (text) => {
  const { files, run, settingsOf } = fakeHost({ [FILE]: text });
  expect(run(docker.install).notes[0]).toContain("systemctl reload docker");
  expect(JSON.parse(files[FILE])).toEqual({
    "default-runtime": "gpuslice",
    runtimes: { gpuslice: OURS },
  });
  expect(settingsOf("docker")).toContain("runtime=runc\nhook=/usr/bin/gpuslice\n");
});

test("wraps the previous default with its arguments, and gives it back", () => {
  const daemon = {
    "default-runtime": "fast",
    runtimes: { fast: { path: "crun", runtimeArgs: ["--debug"] } },
  };
  const { files, run, settingsOf } = hostWith(daemon);
  run(docker.install);
  run(docker.install);
  expect(JSON.parse(files[FILE]).runtimes.gpuslice).toEqual({ ...OURS, runtimeArgs: ["--debug"] });
  expect(settingsOf("docker")).toContain("runtime=crun\n");

  run(docker.uninstall);
  expect(JSON.parse(files[FILE])).toEqual(daemon);
  expect(settingsOf("docker")).toContain("runtime=crun\nhook=none\n");
});

test("--no-default only registers, also after a full install", () => {
  const { files, run } = hostWith({});
  run(docker.install);
  run(docker.install, { default: false });
  expect(JSON.parse(files[FILE])).toEqual({ runtimes: { gpuslice: OURS } });
});

test("a chosen runtime outlasts an upgrade", () => {
  const { run, settingsOf } = hostWith({});
  run(docker.install, { runtime: "crun" });
  run(docker.install);
  expect(settingsOf("docker")).toContain("runtime=crun\n");
});

test("a default with its own shim is not wrapped", () => {
  const { run, settingsOf } = hostWith({
    "default-runtime": "kata",
    runtimes: { kata: { runtimeType: "io.containerd.kata.v2" } },
  });
  expect(() => run(docker.install)).toThrow(/"kata" .* use --no-default/);
  run(docker.install, { default: false });
  expect(settingsOf("docker")).toContain("runtime=runc\n");
});

test.each([
  ['{\n"debug": true,\n}', /daemon.json, line 3: not valid JSON/],
  ['{\n// why\n"debug": true}', /line 2: not valid JSON/],
  ["[]", /line 1: not a JSON object/],
  ['{"runtimes": []}', /runtimes is not a table/],
  ['{"default-runtime": 5}', /default-runtime is not a string/],
  ['{"default-runtime": "runc", "default-runtime": "runc"}', /"default-runtime" is set twice/],
  ['{"default-runtime": "x", "runtimes": {"x": {"path": "/gone"}}}', /no OCI runtime "\/gone"/],
])("refuses %j", (text, reason) => {
  expect(() => fakeHost({ [FILE]: text }).run(docker.install)).toThrow(reason);
});

test("the runtime stays registered while containers name it", () => {
  const { files, run } = hostWith({ "data-root": "/data" });
  run(docker.install);
  files["/data/containers/a/hostconfig.json"] = '{"Runtime":"gpuslice"}';
  files["/data/containers/b/hostconfig.json"] = '{"Runtime":"runc"}';
  expect(run(docker.uninstall).notes[0]).toContain("the 1 container");
  expect(JSON.parse(files[FILE])).toEqual({ "data-root": "/data", runtimes: { gpuslice: OURS } });

  files["/data/containers/a/hostconfig.json"] = undefined;
  run(docker.uninstall);
  expect(JSON.parse(files[FILE])).toEqual({ "data-root": "/data" });
});

test("chains below NVIDIA's runtime until the last engine leaves", () => {
  const toolkit =
    '[nvidia-container-runtime]\nruntimes = [\n  "docker-runc", # old\n  "crun",\n]\n';
  const { files, run, settingsOf } = fakeHost({ [TOOLKIT]: toolkit });
  run(docker.install);
  run(podman.install);
  expect(files[TOOLKIT]).toBe(toolkit.replace("= [", `= ["${wrapperOf("nvidia")}", `));
  expect(settingsOf("nvidia")).toContain("runtime=crun\n");

  run(docker.uninstall);
  expect(files[TOOLKIT]).toContain(wrapperOf("nvidia"));
  run(podman.uninstall);
  expect(files[TOOLKIT]).toBe(toolkit);
});

test("a toolkit with no config gets one; with no toolkit none is made", () => {
  const { files, run } = fakeHost({}, ["runc", "nvidia-container-runtime"]);
  run(docker.install);
  expect(files[TOOLKIT]).toContain(`runtimes = ["${wrapperOf("nvidia")}", "runc", "crun"]`);
  const paths = fakeHost()
    .run(docker.install)
    .changes.map(({ path }) => path);
  expect(paths).not.toContain(TOOLKIT);
});

test("any daemon.json keeps its other settings, and a second run changes nothing", () => {
  const name = fc.stringMatching(/^x[a-z-]{1,8}$/);
  const daemons = fc.tuple(
    fc.dictionary(name, fc.jsonValue({ maxDepth: 2 })),
    fc.record(
      {
        "default-runtime": fc.constant("runc"),
        runtimes: fc.dictionary(name, fc.record({ path: fc.string() }), { minKeys: 1 }),
      },
      { requiredKeys: [] },
    ),
  );
  const style = [
    fc.constantFrom("", "\t", "    "),
    fc.constantFrom("\n", "\r\n"),
    fc.constantFrom("", "\ufeff"),
  ];
  fc.assert(
    fc.property(daemons, ...style, (parts, indent, eol, mark) => {
      const text = JSON.stringify(Object.assign({}, ...parts), undefined, indent).replaceAll(
        "\n",
        eol,
      );
      const daemon = JSON.parse(text);
      const { files, run } = fakeHost({ [FILE]: mark + text });
      const read = () => JSON.parse(files[FILE].slice(mark.length));

      run(docker.install);
      expect(read()).toEqual({
        ...daemon,
        "default-runtime": "gpuslice",
        runtimes: { ...daemon.runtimes, gpuslice: OURS },
      });
      const installed = { ...files };
      run(docker.install);
      expect(files).toEqual(installed);
      run(docker.uninstall);
      expect(read()).toEqual(daemon);
    }),
    { seed: 1, numRuns: 200 },
  );
});

test.each([[[]], [[docker.install]]])(
  "another --prefix does not lose the old default (%#)",
  (steps) => {
    const path = "/etc/docker/daemon.json";
    const before = { "default-runtime": "fast", runtimes: { fast: { path: "crun" } } };
    const { files, run } = fakeHost({ [path]: JSON.stringify(before) });
    const elsewhere = (step) => (host, options) => step({ ...host, prefix: "/opt/other" }, options);
    run(docker.install);
    for (const step of [...steps, docker.uninstall]) run(elsewhere(step));
    expect(JSON.parse(files[path])).toEqual(before);
  },
);
