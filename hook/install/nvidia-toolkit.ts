// A container that asks for NVIDIA's runtime by name passes the engine's default by. That runtime
// ends by running the first program in its `runtimes` list, so the wrapper goes there as well.
import { ConfigFile } from "./config-file.js";
import type { Host, Plan } from "./installer.js";
import { TOML_SYNTAX } from "./toml-syntax.js";
import { installWrapper, isWrapper, readWrapping, retireWrapper, wrapperPath } from "./wrapper.js";

const CHAIN = "nvidia";
const ENGINES = ["docker", "containerd", "podman"];
const CONFIG = "/etc/nvidia-container-runtime/config.toml";
const RUNTIMES = ["nvidia-container-runtime", "runtimes"];
const NOTHING: Plan = { changes: [], notes: [] };

export function chainBelowToolkit(host: Host): Plan {
  if (host.readText(CONFIG) === undefined && !host.hasProgram("nvidia-container-runtime")) {
    return NOTHING;
  }
  const file = ConfigFile.read(host, CONFIG, TOML_SYNTAX);
  const fragment = ConfigFile.fragment(host, "nvidia-container-runtime.toml", TOML_SYNTAX);
  const others = withoutWrapper(file.strings(RUNTIMES) ?? fragment.strings(RUNTIMES));
  const runtime = others.find(host.hasProgram);
  if (runtime === undefined) {
    const note = `None of the runtimes in ${CONFIG} exists, so NVIDIA's runtime was left alone.`;
    return { changes: [], notes: [note] };
  }
  file.set(RUNTIMES, [wrapperPath(host, CHAIN), ...others]);
  return { changes: [...installWrapper(host, CHAIN, { runtime }), ...file.changes()], notes: [] };
}

/** The toolkit's config serves every engine, so the last one to leave takes the wrapper out. */
export function unchainFromToolkit(host: Host, leaving: string): Plan {
  if (ENGINES.some((name) => name !== leaving && readWrapping(host, name))) return NOTHING;

  const file = ConfigFile.read(host, CONFIG, TOML_SYNTAX);
  const listed = file.strings(RUNTIMES);
  if (listed?.some(isWrapper)) file.set(RUNTIMES, withoutWrapper(listed));
  return { changes: [...file.changes(), ...retireWrapper(host, CHAIN)], notes: [] };
}

function withoutWrapper(programs: readonly string[] = []): string[] {
  return programs.filter((program) => !isWrapper(program));
}
