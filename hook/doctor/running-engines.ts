// Checks that a running Docker or containerd has loaded its configuration, and lists the runtimes
// by which a container can still bypass gpuslice.
import { messageOf } from "../base/errors.js";
import { quote } from "../base/text.js";
import * as cri from "../install/containerd-config.js";
import { DOCKER_BUILT_IN_RUNTIMES } from "../install/docker.js";
import type { Host } from "../install/installer.js";
import { readsHostToolkitConfig } from "../install/nvidia-toolkit.js";
import { isWrapper, RUNTIME_NAME, wrapperPath } from "../install/wrapper.js";
import { askContainerd, askDocker, type RuntimesInUse } from "./ask-engine.js";
import { type Finding, ok, warn } from "./finding.js";

const COVERED = "every container passes through gpuslice, unless it names another runtime";
const CTR_REMEDY = "ctr and nerdctl must be given the wrapper";

export async function checkRunningDocker(pid: number): Promise<Finding[]> {
  let runtimes: RuntimesInUse;
  try {
    runtimes = await askDocker(pid);
  } catch (error) {
    return [unanswered("docker", pid, error)];
  }
  const { defaultName, programs } = runtimes;
  if (!isWrapper(programs[defaultName] ?? "")) {
    return [notReloaded("docker", pid, defaultName, "reload")];
  }
  return [ok("docker", COVERED), ...checkOtherRuntimes("docker", programs)];
}

export async function checkRunningContainerd(
  pid: number,
  host: Host,
  path: string,
): Promise<Finding[]> {
  const config = cri.readContainerdConfig(host, path);
  if (cri.isCriDisabled(config)) {
    const wrapper = wrapperPath(host, "containerd");
    return [ok("containerd", `its CRI plugin is disabled, and ${CTR_REMEDY}, ${wrapper}`)];
  }
  let defaultName: string;
  try {
    defaultName = await askContainerd(pid);
  } catch (error) {
    return [unanswered("containerd", pid, error)];
  }
  if (defaultName !== RUNTIME_NAME) return [notReloaded("containerd", pid, defaultName, "restart")];
  const programs = cri
    .handlerNames(config.effective)
    .map((name): [string, string] => [name, cri.programOfHandler(config.effective, name) ?? ""]);
  return [
    ok("containerd", `${COVERED}; ${CTR_REMEDY}`),
    ...checkOtherRuntimes("containerd", Object.fromEntries(programs)),
  ];
}

function unanswered(engine: string, pid: number, error: unknown): Finding {
  return warn(
    engine,
    `its config is set up, but the daemon (PID ${pid}) could not be asked whether it uses it: ${messageOf(error)}`,
    `see \`systemctl status ${engine}\`, and run \`gpuslice doctor\` again`,
  );
}

function notReloaded(engine: string, pid: number, defaultName: string, verb: string): Finding {
  return warn(
    engine,
    `its config is set up, but the daemon (PID ${pid}) still has the default runtime ${quote(defaultName)}, so it ignores requests`,
    `run \`sudo systemctl ${verb} ${engine}\``,
  );
}

/** runc is left out, since it cannot be removed. NVIDIA's runtime has a check of its own. */
function checkOtherRuntimes(engine: string, programs: RuntimesInUse["programs"]): Finding[] {
  const bypassing = Object.entries(programs)
    .filter(([name]) => !DOCKER_BUILT_IN_RUNTIMES.includes(name) && !name.startsWith("io."))
    .filter(([, program]) => !isWrapper(program) && !readsHostToolkitConfig(program))
    .map(([name]) => quote(name));
  if (bypassing.length === 0) return [];
  return [
    warn(
      "runtimes",
      `${engine} ignores the request of a container that names the runtime ${bypassing.join(" or ")}`,
      `start GPU containers with the default runtime, or take the others out of ${engine}'s config`,
    ),
  ];
}
