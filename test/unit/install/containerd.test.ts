import fc from "fast-check";
import { readFileSync } from "node:fs";
import { getStaticTOMLValue, parseTOML } from "toml-eslint-parser";
import { expect, test } from "vitest";
import { containerd } from "../../../hook/install/containerd.js";
import { fakeHost, wrapperOf } from "./fake-host.js";

const FILE = "/etc/containerd/config.toml";
const PLUGINS = { 1: "cri", 2: "io.containerd.grpc.v1.cri", 3: "io.containerd.cri.v1.runtime" };
const SECTION = `plugins."${PLUGINS[2]}".containerd`;
const parse = (text): any => getStaticTOMLValue(parseTOML(text));
const sectionOf = (text, version = 2) => parse(text).plugins[PLUGINS[version]].containerd;

test.each([2, 3])("config version %i gets what its fragment says", (version) => {
  const fragment = new URL(
    `../../../oci-config/engines/containerd-v${version}.toml`,
    import.meta.url,
  );
  const wanted = readFileSync(fragment, "utf8").replace(
    "/usr/bin/gpuslice-runtime",
    wrapperOf("containerd"),
  );
  const { files, run } = fakeHost({ [FILE]: `version = ${version}\n` });
  expect(run(containerd.install).notes[0]).toContain("systemctl restart containerd");
  expect(parse(files[FILE])).toMatchObject(parse(wanted));
  expect(Object.keys(sectionOf(files[FILE], version).runtimes)).toEqual(["runc", "gpuslice"]);
});

test("config version 4 is edited as 3 is", () => {
  const { files, run } = fakeHost({ [FILE]: "version = 4\n" });
  run(containerd.install);
  expect(parse(files[FILE]).version).toBe(4);
  expect(sectionOf(files[FILE], 3).default_runtime_name).toBe("gpuslice");
});

test("a new file is version 2, and a file with no version is read as 1", () => {
  const fresh = fakeHost();
  fresh.run(containerd.install);
  expect(parse(fresh.files[FILE]).version).toBe(2);

  const { files, run } = fakeHost({ [FILE]: "oom_score = 0\n" });
  run(containerd.install);
  expect(sectionOf(files[FILE], 1).default_runtime_name).toBe("gpuslice");
});

test("the handler takes the options of the default, and NVIDIA's passes requests too", () => {
  const text = `version = 2
[${SECTION}]
  default_runtime_name = "nvidia" # for the GPUs
[${SECTION}.runtimes.nvidia]
  runtime_type = "io.containerd.runc.v2"
  container_annotations = ["cdi.k8s.io/*"]
[${SECTION}.runtimes.nvidia.options]
  BinaryName = "/usr/bin/nvidia-container-runtime"
  SystemdCgroup = true
`;
  const { files, run, settingsOf } = fakeHost({ [FILE]: text }, [
    "/usr/bin/nvidia-container-runtime",
  ]);
  run(containerd.install);
  const { gpuslice, nvidia } = sectionOf(files[FILE]).runtimes;
  expect(gpuslice.options).toEqual({ BinaryName: wrapperOf("containerd"), SystemdCgroup: true });
  expect(gpuslice.container_annotations).toEqual(["gpuslice.*", "cdi.k8s.io/*"]);
  expect(nvidia.container_annotations).toEqual(["gpuslice.*", "cdi.k8s.io/*"]);
  expect(settingsOf("containerd")).toContain("runtime=/usr/bin/nvidia-container-runtime\n");
  run(containerd.uninstall);
  expect(files[FILE]).toBe(text);
});

test.each(["conf.d/*.toml", "conf.d/??-*.toml", "conf.d/[0-9]*", "*/[!a]9-nvidia.toml"])(
  "a drop-in %s that overrides the runtimes is the file that is edited",
  (pattern) => {
    const dropIn = "/etc/containerd/conf.d/99-nvidia.toml";
    const { files, run } = fakeHost({
      [FILE]: `version = 2\nimports = ["${pattern}"]\n`,
      [dropIn]: `version = 2\n[${SECTION}]\n`,
    });
    run(containerd.install);
    expect(files[FILE]).not.toContain("gpuslice");
    expect(sectionOf(files[dropIn]).default_runtime_name).toBe("gpuslice");
  },
);

test("a drop-in with no version is read as the root's version", () => {
  const dropIn = "/etc/containerd/site.toml";
  const { files, run } = fakeHost({
    [FILE]: `version = 2\nimports = ["${dropIn}"]\n`,
    [dropIn]: `[${SECTION}]\n`,
  });
  run(containerd.install);
  expect(sectionOf(files[dropIn]).default_runtime_name).toBe("gpuslice");
});

test.each([
  ["version = 2\n\n[plugins\n", /config.toml, line 3: not valid TOML/],
  ["version = 2\nversion = 2\n", /line 2: not valid TOML/],
  [`[${SECTION}]\n`, /has no version/],
  ["version = 9\n", /version 9 is not known/],
  [`version = 2\n${SECTION} = { snapshotter = "zfs" }\n`, /cannot change .* ordinary form/],
])("refuses %j", (text, reason) => {
  expect(() => fakeHost({ [FILE]: text }).run(containerd.install)).toThrow(reason);
});

test("any config keeps its lines, a second run changes nothing, and uninstalling restores it", () => {
  const blocks = [
    `[${SECTION}]\nsnapshotter = "zfs"`,
    `[${SECTION}.runtimes.runc]\nruntime_type = "io.containerd.runc.v2"\noptions.SystemdCgroup = true`,
    `[${SECTION}.runtimes.kata]\nruntime_type = 'io.containerd.kata.v2'`,
    `[plugins."${PLUGINS[2]}".cni]\nbin_dir = "/opt/cni/bin"`,
    `[plugins]`,
    `[[extra]]\nsince = 2020-01-01T00:00:00Z\nsize = 9007199254740993`,
    `[debug]\nlevel = "[${SECTION.replaceAll('"', "")}] # no comment"`,
  ];
  const comment = fc.oneof(
    fc.constant(""),
    fc.string({ unit: "grapheme" }).map((text) => ` #${text}`),
  );
  const configs = fc.record({
    chosen: fc.shuffledSubarray(blocks),
    namesDefault: fc.boolean(),
    comments: fc.infiniteStream(comment),
    indent: fc.constantFrom("", "  ", "\t"),
    eol: fc.constantFrom("\n", "\r\n"),
  });
  fc.assert(
    fc.property(
      configs,
      fc.boolean(),
      ({ chosen, namesDefault, comments, indent, eol }, makeDefault) => {
        const plain = ["version = 2", ...chosen].join("\n\n");
        const lines = (
          namesDefault ? plain.replace('"zfs"', '"zfs"\ndefault_runtime_name = "runc"') : plain
        )
          .split("\n")
          .map((line) => indent + line + comments.next().value);
        const text = lines.join(eol) + eol;
        const { files, run } = fakeHost({ [FILE]: text });

        run(containerd.install, { default: makeDefault });
        const section = sectionOf(files[FILE]);
        expect(section.default_runtime_name === "gpuslice").toBe(makeDefault);
        expect(section.runtimes.gpuslice.options.BinaryName).toBe(wrapperOf("containerd"));
        const kept = files[FILE].replace('name = "gpuslice"', 'name = "runc"').split(eol);
        expect(kept).toEqual(expect.arrayContaining(lines));

        const installed = { ...files };
        run(containerd.install, { default: makeDefault });
        expect(files).toEqual(installed);
        run(containerd.uninstall);
        expect(files[FILE]).toBe(text);
      },
    ),
    { seed: 1 },
  );
});
