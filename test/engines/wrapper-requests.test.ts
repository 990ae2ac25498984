/** The wrapper that `install` writes, and the hook, given the same containers. */
import * as fs from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { CONTAINERS, describeWith, GPUSLICE, suiteHost } from "../support/index.js";
import { PREFIX } from "./engine.js";

const WRAPPER = `${PREFIX}/docker/gpuslice-runtime`;
const GPU = { linux: { devices: [{ path: "/dev/nvidia1", type: "c", major: 195, minor: 1 }] } };
const annotation = (key, more = {}) => ({ annotations: { [key]: "2g", ...more } });
const variable = (entry) => ({ process: { env: [entry] } });

/** For a container with no GPU. A "typo" is refused by the hook, and the wrapper cannot tell. */
const CASES: [string, "request" | "typo" | "none", object][] = [
  ["an annotation", "request", annotation("gpuslice.memory")],
  ["one in capitals", "request", annotation("GPUSlice/memory")],
  ["one after a tab", "request", annotation("\tgpuslice.memory")],
  ["one after a no-break space", "request", annotation("\u00a0gpuslice.memory")],
  ["one after a byte order mark", "request", annotation("\ufeffgpuslice.memory")],
  ["one after 600 spaces", "typo", annotation(`${" ".repeat(600)}gpuslice.memory`)],
  ["another project's annotation", "none", annotation("gpuslicer.memory")],
  [
    "a pod's sandbox",
    "none",
    annotation("gpuslice.memory", { "io.kubernetes.cri.container-type": "sandbox" }),
  ],
  ["the memory variable", "request", variable("GPUSLICE_MEMORY_0=2g")],
  ["the compute variable", "request", variable("GPUSLICE_COMPUTE=30")],
  ["the weight variable", "request", variable("GPUSLICE_WEIGHT=200")],
  ["the GPUs variable", "request", variable("GPUSLICE_GPUS=auto")],
  ["one that only looks like it", "none", variable("GPUSLICE_GPUS_0=auto")],
  ["a user alone", "none", { annotations: { "gpuslice.user": "ada" } }],
  ["a refusal to wait", "none", { annotations: { "gpuslice.wait": "false" } }],
  ["a refusal to swap", "none", { annotations: { "gpuslice.swap": "false" } }],
  ["the swap variable alone", "none", variable("GPUSLICE_SWAP=1")],
  ["a misspelt variable", "typo", variable("GPUSLICE_MEMROY=2g")],
  ["an image's own variable", "none", variable("GPUSLICE_VERSION=1")],
  ["HAMi's variable", "none", variable("CUDA_DEVICE_MEMORY_LIMIT=1g")],
  ["a 20 MB config", "none", { annotations: { notes: "x".repeat(20e6) } }],
];

describeWith(CONTAINERS, "the installed wrapper", () => {
  const host = suiteHost({ gpus: 1 });
  let settings;
  beforeAll(async () => {
    await host().must([GPUSLICE, "install", "docker", "--runtime=/bin/true"]);
    settings = fs.readFileSync(host().path(`${WRAPPER}.conf`), "utf8");
  });

  function bundleOf(config) {
    const bundle = fs.mkdtempSync(join(host().dir, "bundle-"));
    fs.mkdirSync(join(bundle, "rootfs"));
    const text = JSON.stringify({ root: { path: "rootfs" }, ...config });
    fs.writeFileSync(join(bundle, "config.json"), text);
    return bundle;
  }

  async function create(config) {
    const bundle = bundleOf(config);
    const result = await host().run([WRAPPER, "create", "--bundle", bundle, "id"]);
    return { ...result, text: fs.readFileSync(join(bundle, "config.json"), "utf8") };
  }

  /** Calls the hook for a process of this name. */
  async function hook(config, name = "init") {
    const init = host().spawn(["bash", "-c", 'exec -a "$0" cat', name]);
    onTestFinished(() => void init.kill());
    await new Promise((resolve) => init.stdout.once("data", resolve) && init.stdin.write("up\n"));
    const state = { id: "id", pid: init.pid, bundle: bundleOf(config) };
    const input = JSON.stringify({ ...state, annotations: config.annotations });
    return host().run([GPUSLICE, "hook", "prestart"], { input });
  }

  async function replaceSettings(script) {
    onTestFinished(async () => {
      await host().must(["rm", "-rf", `${WRAPPER}.conf`]);
      host().write(`${WRAPPER}.conf`, settings);
    });
    await host().must(["sh", "-ec", script, `${WRAPPER}.conf`]);
  }

  test.each(CASES)("agrees with the hook on %s (%s)", async (_, kind, config) => {
    const { code, stderr } = await hook(config);
    expect(code === 0, stderr).toBe(kind === "none");
    if (kind !== "none") expect((await create(config)).text).toContain("createRuntime");

    await replaceSettings('sed -i "s|^hook=.*|hook=/gone|" "$0"');
    expect((await create(config)).code).toBe(kind === "request" ? 1 : 0);
  });

  test("after uninstalling, another tool's limit on a GPU is refused, unless it is 0", async () => {
    await replaceSettings('sed -i "s|^hook=.*|hook=none|" "$0"');
    const withLimit = (size) => create({ ...GPU, ...variable(`CUDA_DEVICE_MEMORY_LIMIT=${size}`) });
    expect([(await withLimit("1g")).code, (await withLimit("0")).code]).toEqual([1, 0]);
  });

  test.each([
    ["missing", 'rm "$0"'],
    ["empty", ': > "$0"'],
    ["a directory", 'rm "$0"; mkdir "$0"'],
    ["a broken link", 'ln -sf /gone "$0"'],
    ["UTF-16", 'text=$(cat "$0"); echo "$text" | iconv -t UTF-16 > "$0"'],
  ])("with a .conf that is %s, only a container with no GPU starts", async (_, script) => {
    host().write("/usr/local/sbin/runc", "#!/bin/sh\n", 0o755);
    host().write("/usr/local/sbin/gpuslice", "#!/bin/sh\n", 0o755);
    await replaceSettings(script);
    const refused = await create(GPU);
    expect(refused.code).toBe(1);
    expect(refused.stderr).toContain(`cannot read ${WRAPPER}.conf`);
    expect(await create(variable("GPUSLICE_VERSION=1"))).toMatchObject({ code: 0, stderr: "" });
  });

  test("a .conf may have spaces around its values", async () => {
    await replaceSettings('printf " config = /etc/site.json \\r\\n" >> "$0"');
    expect((await create(GPU)).text).toContain('"--config","/etc/site.json"');
  });

  test("gVisor is named by the installer, the wrapper and the hook", async () => {
    host().write("/usr/bin/runsc", "#!/bin/sh\n", 0o755);
    const request = { ...GPU, ...annotation("gpuslice.memory") };
    const installing = await host().gpuslice("install", "docker", "--runtime=runsc", "--dry-run");
    await replaceSettings('sed -i "s|^runtime=.*|runtime=runsc|" "$0"');
    for (const result of [
      installing,
      await create(request),
      await hook(request, "runsc-sandbox"),
    ]) {
      expect(result.stderr).toContain("gVisor");
      expect(result.code).not.toBe(0);
    }
    expect((await create({})).code).toBe(0);
  });
});
