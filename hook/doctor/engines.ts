// Checks the container engines and NVIDIA's toolkit. An engine is set up if running its installer
// again would change none of its files.
import { pendingChanges } from "../install/apply.js";
import { containerd } from "../install/containerd.js";
import { docker } from "../install/docker.js";
import { changesOf, type Host, type Installer, type Plan } from "../install/installer.js";
import { addToToolkit } from "../install/nvidia-toolkit.js";
import { podman } from "../install/podman.js";
import { readWrapperConfig, wrapperPath } from "../install/wrapper.js";
import { attempt, fail, type Finding, ok, warn } from "./finding.js";

const TOOLKIT = "NVIDIA toolkit";

export function checkEngines(host: Host): Finding[] {
  const hasDocker = host.hasProgram("dockerd");
  const present = [
    hasDocker && docker,
    // Docker brings a containerd of its own, which needs no set-up.
    host.hasProgram("containerd") &&
      (!hasDocker || readWrapperConfig(host, "containerd")) &&
      containerd,
    host.hasProgram("podman") && podman,
  ].filter((installer) => !!installer);
  if (!present[0]) return [ok("engines", "no container engine is installed")];
  const first = present.find(({ name }) => readWrapperConfig(host, name)) ?? present[0];
  return [
    ...present.flatMap((installer) =>
      attempt(installer.name, () => [checkEngine(host, installer)]),
    ),
    ...attempt(TOOLKIT, () => checkToolkit(host, first)),
  ];
}

function checkEngine(host: Host, installer: Installer): Finding {
  const { name } = installer;
  const remedy = installRemedy(installer);
  const wrapper = readWrapperConfig(host, name);
  const needed = wrapper ? [wrapperPath(host, name), wrapper.hook, wrapper.runtime] : [];
  const missing = needed.find((program) => program !== undefined && !host.hasProgram(program));
  if (missing !== undefined) return fail(name, `${missing} is missing`, remedy);

  const toolkitFiles = engineFilesToChange(host, addToToolkit(host));
  const [file] = engineFilesToChange(host, installer.install(host, {})).filter(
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
