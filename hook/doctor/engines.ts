// Checks the container engines and NVIDIA's toolkit. An engine is set up if running its installer
// again would change none of its files, and its daemon says that it uses them.
import { pendingChanges } from "../install/apply.js";
import { CONTAINERD, readContainerdConfig } from "../install/containerd-config.js";
import { containerd, generatedConfigs } from "../install/containerd.js";
import { rootlessDaemons } from "../install/daemons.js";
import { docker, DOCKERD } from "../install/docker.js";
import { configOf, configsInUse, type DaemonKind } from "../install/engine-config.js";
import { obstacleAt } from "../install/generated-configs.js";
import {
  changesOf,
  type Host,
  type Installer,
  type Plan,
  UnsupportedSetup,
} from "../install/installer.js";
import { MARK } from "../install/toml-syntax.js";
import { addToToolkit } from "../install/nvidia-toolkit.js";
import { podman } from "../install/podman.js";
import { readWrapperConfig, RUNTIME_NAME, wrapperPath } from "../install/wrapper.js";
import { isHostRoot } from "../linux/privileges.js";
import { attempt, fail, type Finding, findingOf, ok, skip, warn } from "./finding.js";
import { checkRunningContainerd, checkRunningDocker } from "./running-engines.js";

const TOOLKIT = "NVIDIA toolkit";

type CheckRunning = (pid: number, host: Host, config: string) => Promise<Finding[]>;

export async function checkEngines(host: Host): Promise<Finding[]> {
  const has = ({ program }: DaemonKind): boolean =>
    host.hasProgram(program) || host.daemons(program).length > 0;
  const hasDocker = has(DOCKERD);
  // Docker brings a containerd of its own, which needs no set-up unless Kubernetes uses it too.
  const hasContainerd =
    has(CONTAINERD) &&
    (!hasDocker || !!readWrapperConfig(host, "containerd") || host.daemons("kubelet").length > 0);
  const hasPodman = host.hasProgram("podman");
  const present = [hasDocker && docker, hasContainerd && containerd, hasPodman && podman].filter(
    (installer) => !!installer,
  );
  const first = present.find(({ name }) => readWrapperConfig(host, name)) ?? present[0];

  const findings = [
    ...(hasDocker ? await checkDaemons(host, docker, DOCKERD, checkRunningDocker) : []),
    ...rootlessDaemons(DOCKERD.program).map(rootlessDocker),
    ...(hasContainerd
      ? await checkDaemons(host, containerd, CONTAINERD, checkRunningContainerd)
      : []),
    ...attempt(containerd.name, () =>
      generatedConfigs(host).flatMap((path) => checkGenerated(host, containerd, path) ?? []),
    ),
    ...(hasPodman ? attempt(podman.name, () => [checkFiles(host, podman)]) : []),
    ...(first ? attempt(TOOLKIT, () => checkToolkit(host, first)) : []),
  ];
  return findings.length > 0 ? findings : [ok("engines", "no container engine is installed")];
}

async function checkDaemons(
  host: Host,
  installer: Installer,
  kind: DaemonKind,
  checkRunning: CheckRunning,
): Promise<Finding[]> {
  const { name } = installer;
  const checkConfig = async (path: string): Promise<Finding[]> => {
    if (generatedConfigs(host).includes(path)) return []; // checked whether or not it is in use
    const files = checkGenerated(host, installer, path) ?? checkFiles(host, installer, path);
    if (files.status !== "ok") return [files];
    if (!isHostRoot()) {
      return [skip(name, `${path} is set up, but only root can ask the daemon`, "use sudo")];
    }
    const pid = host.daemons(kind.program).find((each) => configOf(kind, each) === path)?.pid;
    if (pid === undefined) return [ok(name, `${path} is set up, and the daemon is not running`)];
    return checkRunning(pid, host, path);
  };
  try {
    return (await Promise.all(configsInUse(host, kind).map(checkConfig))).flat();
  } catch (error) {
    if (error instanceof UnsupportedSetup) return [warn(name, error.problem, error.remedy)];
    return [findingOf(name, error)];
  }
}

function rootlessDocker(pid: number): Finding {
  const problem = `a rootless Docker (PID ${pid}) is running, which ignores requests for a slice`;
  return warn(docker.name, problem, "start GPU containers with the system's Docker");
}

/** For a file that `install` refuses to edit, but that may have been set up by hand. */
function checkGenerated(host: Host, { name }: Installer, path: string): Finding | undefined {
  const obstacle = obstacleAt(host, path);
  if (obstacle === undefined) return undefined;
  const isSetUp =
    name === containerd.name
      ? readContainerdConfig(host, path).effective.some(
          ({ file, defaultKey }) => file.string(defaultKey) === RUNTIME_NAME,
        ) && !host.readText(path)?.includes(MARK)
      : isSetUpByHand(host, path);
  if (isSetUp) return ok(name, `${path} is generated with gpuslice in it`);
  return warn(name, `it is not set up, and ${obstacle.problem}`, obstacle.remedy);
}

function checkFiles(host: Host, installer: Installer, config?: string): Finding {
  const { name } = installer;
  const remedy = installRemedy(installer);
  const wrapper = readWrapperConfig(host, name);
  const needed = wrapper ? [wrapperPath(host, name), wrapper.hook, wrapper.runtime] : [];
  const missing = needed.find((program) => program !== undefined && !host.hasProgram(program));
  if (missing !== undefined) return fail(name, `${missing} is missing`, remedy);

  const toolkitFiles = engineFilesToChange(host, addToToolkit(host));
  const [file] = engineFilesToChange(host, installer.install(host, { file: config })).filter(
    (path) => !toolkitFiles.includes(path),
  );
  if (file === undefined) return ok(name, "every container passes through gpuslice");
  if (wrapper) return warn(name, `${file} lets containers bypass gpuslice`, remedy);
  return isSetUpByHand(host, file)
    ? ok(name, `${file} names gpuslice, though \`gpuslice install\` did not write it`)
    : warn(name, "it is not set up, so it ignores requests for a slice", remedy);
}

function checkToolkit(host: Host, installer: Installer): Finding[] {
  const plan = addToToolkit(host);
  if (changesOf(plan).length === 0) return [];
  const [file] = engineFilesToChange(host, plan);
  const isInstalled = readWrapperConfig(host, installer.name) !== undefined;
  if (file === undefined || (!isInstalled && isSetUpByHand(host, file))) {
    return [ok(TOOLKIT, "its runtime calls gpuslice")];
  }
  const problem = `gpuslice is not the first runtime in ${file}, so \`--runtime nvidia\` has no limits`;
  return [warn(TOOLKIT, problem, installRemedy(installer))];
}

/** The files that the plan would change, apart from gpuslice's own. */
function engineFilesToChange(host: Host, plan: Plan): string[] {
  const others = changesOf(plan).filter(({ path }) => !path.startsWith(`${host.prefix}/`));
  return pendingChanges(others).map(({ path }) => path);
}

function isSetUpByHand(host: Host, file: string): boolean {
  const text = host.readText(file) ?? "";
  return text.includes("gpuslice-runtime") && !text.includes(`${host.prefix}/`);
}

function installRemedy({ name }: Installer): string {
  return `run \`sudo gpuslice install ${name}\`, and reload the engine as it tells you`;
}
