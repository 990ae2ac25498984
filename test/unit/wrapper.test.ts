import fc from "fast-check";
import { execFileSync, spawnSync } from "node:child_process";
import * as fs from "node:fs";
import { dirname, join } from "node:path";
import { beforeAll, beforeEach, describe, expect, test } from "vitest";
import { ROOT } from "../support/paths.js";
import { scratchDir } from "./scratch.js";

// These run on a build with ASan and UBSan. The engines' tests run the one that ships.
const BUILT = join(ROOT, "build/runtime-sanitized/gpuslice-runtime");
const SANITIZED = "-fsanitize=address,undefined -fno-sanitize-recover=all";
const REQUEST = { annotations: { "gpuslice.memory": "8g" } };
const NVIDIA_HOOK = { hooks: { prestart: [{ path: "/usr/bin/nvidia-container-runtime-hook" }] } };
const env = (...variables) => ({ process: { env: ["PATH=/bin", ...variables] } });

let dir, wrapper, configFile;

function program(name, script) {
  fs.writeFileSync(join(dir, name), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  return join(dir, name);
}

function configure(settings) {
  const all = { runtime: join(dir, "runtime"), hook: join(dir, "gpuslice"), ...settings };
  const lines = Object.entries(all).map(([key, value]) => `${key}=${value}\n`);
  fs.writeFileSync(`${wrapper}.conf`, lines.join(""));
}

const call = (args, options = {}) =>
  spawnSync(wrapper, args, { encoding: "utf8", env: {}, ...options });

function create(config, args = ["create", "--bundle", dir, "id"], options = {}) {
  const before = typeof config === "string" ? config : JSON.stringify(config);
  fs.writeFileSync(configFile, before);
  const result = call(args, options);
  const text = fs.readFileSync(configFile, "utf8");
  return { ...result, text, edited: text !== before };
}

const hook = (verb, ...options) => ({
  path: join(dir, "gpuslice"),
  args: ["gpuslice", ...options, "hook", verb],
  env: ["PATH=/usr/sbin:/usr/bin:/sbin:/bin"],
  timeout: 120,
});

beforeAll(() => {
  const settings = [`OUT=${dirname(BUILT)}`, `CFLAGS=-O1 -g ${SANITIZED}`, "RUNTIME_LINK=-no-pie"];
  execFileSync("make", ["-s", "-C", join(ROOT, "native"), ...settings, BUILT]);
});
beforeEach(() => {
  dir = scratchDir();
  wrapper = join(dir, "gpuslice-runtime");
  configFile = join(dir, "config.json");
  fs.copyFileSync(BUILT, wrapper);
  program("runtime", 'printf "%s\\n" "$@"');
  program("gpuslice", "");
  configure({});
});

describe("the command line", () => {
  test("the runtime gets the same process, arguments, environment and descriptors", () => {
    program("runtime", 'echo "$$ $KEPT $# $3" >&3; exit 7');
    const result = call(["kill", "id", "two words"], {
      env: { KEPT: "yes" },
      stdio: ["ignore", "pipe", "pipe", "pipe"],
    });
    expect(result.output).toEqual([null, "", "", `${result.pid} yes 3 two words\n`]);
    expect(result.status).toBe(7);
  });

  test.each([
    "--root /r --log /dev/null --log-format json --systemd-cgroup create --bundle DIR --pid-file p id",
    "--log-format=json create --bundle=DIR id",
    "--root start run -b DIR id",
    "--platform kvm create id -bundle DIR",
    "restore -b=DIR id",
    "run --config DIR/config.json id",
  ])("makes a container: %s", (line) => {
    const args = line.replaceAll("DIR", dir).split(" ");
    expect(create(REQUEST, args)).toMatchObject({ edited: true, stdout: `${args.join("\n")}\n` });
  });

  test("the bundle is the working directory unless one is named", () => {
    expect(create(REQUEST, ["run", "id"], { cwd: dir }).edited).toBe(true);
  });

  test.each(["exec id run", "start create", "--root create state id", "features", "--version"])(
    "makes none: %s",
    (line) => {
      const result = create(REQUEST, line.split(" "), { cwd: dir });
      expect(result).toMatchObject({ status: 0, edited: false });
    },
  );
});

describe("which containers go to the hook", () => {
  test.each([
    ["an annotation", REQUEST],
    ["a misspelt annotation", { annotations: { "GPUSlice/memory": "8g" } }],
    ["an escaped annotation", String.raw`{"annotations":{"\u0067puslice.memory":"8g"}}`],
    ["our variable", env("GPUSLICE_COMPUTE=30")],
    ["HAMi's memory variable", env("CUDA_DEVICE_MEMORY_LIMIT_0=1g")],
    ["HAMi's compute variable", env("CUDA_DEVICE_SM_LIMIT=30")],
    ["the variable in MiB", env("NVIDIA_GPU_MEMORY_LIMIT=4096")],
    ["a device", { linux: { devices: [{ path: "/dev/nvidia0" }] } }],
    ["a renamed device", { linux: { devices: [{ path: "/dev/card", major: 195 }] } }],
    ["a mounted device", { mounts: [{ destination: "/dev/nvidia1" }] }],
    [
      "ctr --gpus",
      {
        hooks: {
          prestart: [{ args: ["containerd", "oci-hook", "--", "/usr/bin/nvidia-container-cli"] }],
        },
      },
    ],
    ["docker --gpus", { ...NVIDIA_HOOK, ...env("NVIDIA_VISIBLE_DEVICES=0") }],
    ["an old CUDA image under the toolkit", { ...NVIDIA_HOOK, ...env("CUDA_VERSION=8.0") }],
    [
      "the toolkit's list of mounts",
      { ...NVIDIA_HOOK, mounts: [{ destination: "/var/run/nvidia-container-devices/0" }] },
    ],
  ])("%s does", (_, config) => {
    expect(JSON.parse(create(config).text).hooks.createRuntime).toEqual([hook("prestart")]);
  });

  test.each([
    ["an empty config", {}],
    [
      "a pod's sandbox",
      { annotations: { ...REQUEST.annotations, "io.kubernetes.cri.container-type": "sandbox" } },
    ],
    ["a CUDA image without the toolkit", env("NVIDIA_VISIBLE_DEVICES=all", "CUDA_VERSION=12")],
    [
      "the toolkit with no GPU",
      { ...NVIDIA_HOOK, ...env("CUDA_VERSION=12", "NVIDIA_VISIBLE_DEVICES=void") },
    ],
    [
      "our name elsewhere",
      { hostname: "gpuslice", annotations: { image: "gpuslice.memory" }, ...env("A=GPUSLICE_") },
    ],
    [
      "another device",
      { linux: { devices: [{ path: "/dev/fuse", major: 1950 }, { path: "/dev/x" }] } },
    ],
    ["nulls", { annotations: null, process: null, mounts: null, hooks: null, linux: null }],
  ])("%s does not, and starts with the executable gone", (_, config) => {
    fs.rmSync(join(dir, "gpuslice"));
    expect(create(config)).toMatchObject({ status: 0, edited: false, stderr: "" });
  });

  test("above NVIDIA's runtime, asking it for a GPU is enough", () => {
    configure({ runtime: program("nvidia-container-runtime", "") });
    expect(create(env("NVIDIA_VISIBLE_DEVICES=all")).edited).toBe(true);
    expect(create(env()).edited).toBe(false);
  });
});

describe("the edit", () => {
  test("hooks come last, with --config, a fixed environment and a timeout", () => {
    const options = ["--config", '/etc/a "b"\\.json'];
    configure({ config: options[1] });
    const theirs = { path: "/bin/true" };
    const { text } = create({ ...REQUEST, hooks: { prestart: [theirs], poststop: [theirs] } });
    expect(JSON.parse(text).hooks).toEqual({
      prestart: [theirs],
      createRuntime: [hook("prestart", ...options)],
      poststop: [theirs, hook("poststop", ...options)],
    });
  });

  test("a hook that the bundle's author added is not added again", () => {
    const hooks = { prestart: [hook("prestart")], poststop: [hook("poststop")] };
    expect(create({ ...REQUEST, hooks }).edited).toBe(false);
  });

  test("the file keeps its mode, and nothing is left beside it", () => {
    fs.writeFileSync(configFile, "", { mode: 0o640 });
    const names = fs.readdirSync(dir);
    expect(create(REQUEST).edited).toBe(true);
    expect(fs.statSync(configFile).mode & 0o777).toBe(0o640);
    expect(fs.readdirSync(dir)).toEqual(names);
  });

  test("numbers that do not fit a double keep their digits", () => {
    const start = '{ "limit" : 18446744073709551615,\r\n"annotations":{"gpuslice.weight":"5"}\t';
    expect(create(`${start}}\n`).text.slice(0, start.length)).toBe(start);
  });

  test("any config keeps every other byte, and a second pass changes nothing", () => {
    const list = fc.option(fc.array(fc.record({ path: fc.string() }), { maxLength: 2 }));
    const hooks = fc.option(
      fc.record({ createRuntime: list, poststop: list }, { requiredKeys: [] }),
    );
    const parts = { first: fc.jsonValue({ stringUnit: "binary" }), hooks, last: fc.jsonValue() };
    fc.assert(
      fc.property(
        fc.record(parts, { requiredKeys: [] }),
        fc.constantFrom("", "\t"),
        (rest, indent) => {
          const before = JSON.stringify({ ...REQUEST, ...rest }, undefined, indent);
          const config = JSON.parse(before);
          const { stdout } = call(["precreate"], { input: before });
          expect(JSON.parse(stdout)).toEqual({
            ...config,
            hooks: {
              createRuntime: [...(config.hooks?.createRuntime ?? []), hook("prestart")],
              poststop: [...(config.hooks?.poststop ?? []), hook("poststop")],
            },
          });
          const kept = before.replace(/("(hooks|createRuntime|poststop)": ?)null/g, "$1");
          expect(isSubsequence(kept, stdout)).toBe(true);
          expect(call(["precreate"], { input: stdout }).stdout).toBe(stdout);
        },
      ),
      { seed: 1 },
    );
  });

  test("a config cut short anywhere is refused", () => {
    const whole = String.raw`{"annotations":{"gpuslice.a\"\u00":"}"},"mounts":[{}]}`;
    for (let length = 0; length < whole.length; length++) {
      const result = create(whole.slice(0, length));
      expect(result).toMatchObject({ status: 1, edited: false });
      expect(result.stderr).toMatch(/^gpuslice: .*\n$/);
    }
  });

  test("text that only looks like JSON does no harm", () => {
    const pieces = [...'{}[],:"\\ 1', '"hooks":', '"poststop":', '"args":', '"\\u00', "null"];
    fc.assert(
      fc.property(fc.array(fc.constantFrom(...pieces), { maxLength: 12 }), (middle) => {
        const input = `{"annotations":{"gpuslice.weight":"5"},"hooks":{${middle.join("")}}}`;
        expect(call(["precreate"], { input }).stderr).toMatch(/^(gpuslice: .*\n)*$/);
      }),
      { seed: 1, numRuns: 300 },
    );
  });
});

describe("when gpuslice is broken", () => {
  test("a request is refused in the engine's log, and the runtime does not run", () => {
    configure({ hook: '/gone/"gpuslice"' });
    const log = join(dir, "log.json");
    const result = create(REQUEST, [
      "--log",
      log,
      "--log-format",
      "json",
      "create",
      "-b",
      dir,
      "id",
    ]);
    expect(result).toMatchObject({ status: 1, stdout: "", edited: false });
    expect(result.stderr).toMatch(/^gpuslice: cannot run \/gone\/"gpuslice".*gpuslice install/);
    const entry = JSON.parse(fs.readFileSync(log, "utf8"));
    expect(entry).toMatchObject({ level: "error", msg: result.stderr.trim() });
    expect(Date.parse(entry.time)).not.toBeNaN();
  });

  test("after uninstalling, a request is refused and a plain GPU container starts", () => {
    configure({ hook: "none" });
    expect(create(REQUEST).stderr).toContain("gpuslice was uninstalled");
    const gpu = { linux: { devices: [{ path: "/dev/nvidia0" }] } };
    expect(create(gpu)).toMatchObject({ status: 0, edited: false });
  });

  test("the executable is found beside the wrapper", () => {
    configure({ hook: "" });
    expect(JSON.parse(create(REQUEST).text).hooks.poststop).toEqual([hook("poststop")]);
  });

  test("a runtime that has moved is found in the system's directories", () => {
    configure({ runtime: "/moved/echo" });
    expect(call(["state", "id"]).stdout).toBe("state id\n");
  });

  test.each([
    ["missing", () => "/gone/no-such-runtime"],
    ["the wrapper itself", () => (fs.linkSync(wrapper, join(dir, "loop")), join(dir, "loop"))],
  ])("a runtime that is %s is named, with the file to fix", (_, runtime) => {
    configure({ runtime: runtime() });
    const result = call(["state", "id"]);
    expect(result.status).toBe(1);
    expect(result.stderr).toContain(`set runtime=PATH in ${wrapper}.conf`);
  });
});

function isSubsequence(part, whole) {
  let at = 0;
  return part.split("").every((char) => (at = whole.indexOf(char, at) + 1) > 0);
}
