// Adds the wrapper to the NVIDIA Container Toolkit's configuration. A container started with
// `--runtime nvidia` bypasses the engine's default runtime. NVIDIA's runtime then runs the first
// program in its own `runtimes` list, so the wrapper has to be listed there too.
import { basename } from "node:path";
import { ConfigFile } from "./config-file.js";
import type { Host, Plan } from "./installer.js";
import { TOML_SYNTAX } from "./toml-syntax.js";
import {
  installWrapper,
  isWrapper,
  readWrapperConfig,
  disableWrapper,
  wrapperPath,
} from "./wrapper.js";

const TOOLKIT = "nvidia";
const ENGINES = ["docker", "containerd", "podman"];
const CONFIG = "/etc/nvidia-container-runtime/config.toml";
const RUNTIMES = ["nvidia-container-runtime", "runtimes"];

export function isToolkitRuntime(program: string): boolean {
  return basename(program).startsWith("nvidia-container-runtime");
}

/** The GPU Operator keeps a copy of the toolkit in a directory "toolkit", with a config of its own. */
export function readsHostToolkitConfig(program: string): boolean {
  return isToolkitRuntime(program) && !program.includes("/toolkit/");
}

export function addToToolkit(host: Host): Plan {
  if (host.readText(CONFIG) === undefined && !host.hasProgram("nvidia-container-runtime")) {
    return [];
  }
  const file = ConfigFile.read(host, CONFIG, TOML_SYNTAX);
  const fragment = ConfigFile.fragment(host, "nvidia-container-runtime.toml", TOML_SYNTAX);
  const others = withoutWrapper(file.strings(RUNTIMES) ?? fragment.strings(RUNTIMES));
  const runtime = others.find(host.hasProgram);
  if (runtime === undefined) {
    return [`None of the runtimes in ${CONFIG} exists, so NVIDIA's runtime was left alone.`];
  }
  file.set(RUNTIMES, [wrapperPath(host, TOOLKIT), ...others]);
  return [...installWrapper(host, TOOLKIT, { runtime }), ...file.plan()];
}

/**
 * Disables the engine's wrapper. The toolkit's serves every engine, so it goes only with the last.
 */
export function uninstallWrapper(host: Host, engine: string): Plan {
  const own = disableWrapper(host, engine);
  if (ENGINES.some((name) => name !== engine && readWrapperConfig(host, name))) return own;

  const file = ConfigFile.read(host, CONFIG, TOML_SYNTAX);
  const listed = file.strings(RUNTIMES);
  if (listed?.some(isWrapper)) file.set(RUNTIMES, withoutWrapper(listed));
  return [...own, ...file.plan(), ...disableWrapper(host, TOOLKIT)];
}

function withoutWrapper(programs: readonly string[] = []): string[] {
  return programs.filter((program) => !isWrapper(program));
}
