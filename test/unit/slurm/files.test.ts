import { expect, test, vi } from "vitest";
import { slurm } from "../../../hook/install/slurm.js";
import { readOciSetup, withPreamble } from "../../../hook/integrations/slurm/oci-conf.js";
import { looksLikeSlurmConf, withLine } from "../../../hook/install/slurm-plugstack.js";
import { fakeHost } from "../install/fake-host.js";

vi.mock("../../../hook/install/slurm-plugin.js", () => ({ buildPlugin: () => Buffer.alloc(1) }));

const LINE = "required /new/gpuslice.so hook=/bin/gpuslice\n";
const PREAMBLE = "[ ! -d /etc/.gpuslice ] || /bin/gpuslice slurm container --bundle %b || exit; ";

test.each([
  ["", LINE],
  ["required a.so", `required a.so\n${LINE}`],
  ["# required gpuslice.so\n", `# required gpuslice.so\n${LINE}`],
  ["required not-gpuslice.so\n", `required not-gpuslice.so\n${LINE}`],
  ["optional /old/gpuslice.so x\nrequired b.so\nrequired gpuslice.so", `${LINE}required b.so\n`],
])("plugstack.conf gets the line once (%#)", (before, after) => {
  expect(withLine(before, LINE)).toBe(after);
  expect(withLine(after, LINE)).toBe(after);
});

test.each([
  ['RunTimeRun="runc run %b" # ours\nRunTimeKill="runc kill"\n'],
  ['# RunTimeRun="old"\n  runtimecreate = "crun create -b %b"\r\nRunTimeStart="crun start"\r\n'],
])("oci.conf gets the preamble once, and loses it again (%#)", (before) => {
  const after = withPreamble(before, PREAMBLE);
  expect(after.split(PREAMBLE)).toHaveLength(2);
  expect(withPreamble(after, PREAMBLE)).toBe(after);
  expect(withPreamble(after, "")).toBe(before);
  const setups = [before, after, `${before}IgnoreFileConfigJson=true`, undefined].map((text) =>
    readOciSetup(() => text, "oci.conf"),
  );
  expect(setups).toEqual(["unprepared", "ready", "foreign", "absent"]);
});

test("a runtime that is given no bundle is left alone", () => {
  const before = 'RunTimeRun="singularity exec --userns %r %@"\n';
  expect(withPreamble(before, PREAMBLE)).toBe(before);
  expect(readOciSetup(() => before, "oci.conf")).toBe("foreign");
});

test("uninstall finds the line wherever Slurm would", () => {
  const { files, run } = fakeHost({
    "/etc/slurm/slurm.conf": "PlugStackConfig=/site/stack.conf\n",
    "/site/stack.conf": "include stack.d/*.conf\n",
    "/site/stack.d/gpu.conf": `required a.so\n${LINE}`,
    "/site/stack.d/gpu.conf.old": LINE,
  });
  run(slurm.uninstall);
  expect(files["/site/stack.d/gpu.conf"]).toBe("required a.so\n");
  expect(files["/site/stack.d/gpu.conf.old"]).toBe(LINE);
});

test("install and uninstall follow the includes of oci.conf", () => {
  const [ociConf, included] = ["/etc/slurm/oci.conf", "/etc/slurm/runc.conf"];
  const before = { [ociConf]: "Include runc.conf\n", [included]: 'RunTimeRun="runc run -b %b"\n' };
  const { files, run } = fakeHost({ "/etc/slurm/slurm.conf": "", ...before });
  run(slurm.install);
  expect(readOciSetup((path) => files[path], ociConf)).toBe("ready");
  run(slurm.uninstall);
  expect(files).toMatchObject(before);
});

test("a configless node's copy is not edited", () => {
  const { run } = fakeHost({ "/run/slurm/conf/slurm.conf": "" });
  expect(() => run(slurm.install)).toThrow(/configless/);
});

test("slurm.conf is not taken for the list of plugins", () => {
  const file = "/etc/slurm/slurm.conf";
  const { run } = fakeHost({ [file]: "ClusterName=test\n" });
  expect(() => run(slurm.install, { file })).toThrow(/not a list of SPANK plugins.*--slurm-conf/);
  expect(looksLikeSlurmConf("# a=b\nrequired a.so b=c \\\n  d=e\ninclude x/*\n")).toBe(false);
});
