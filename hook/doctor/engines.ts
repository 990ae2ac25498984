// An engine is set up if installing into it again would change none of its files.
import { pendingChanges } from "../install/apply.js";
import { containerd } from "../install/containerd.js";
import { docker } from "../install/docker.js";
import type { Host, Installer, Plan } from "../install/installer.js";
import { chainBelowToolkit } from "../install/nvidia-toolkit.js";
import { podman } from "../install/podman.js";
import { readWrapping, wrapperPath } from "../install/wrapper.js";
import { checkSlurm } from "./slurm.js";
import { attempt, fail, type Finding, ok, warn } from "./finding.js";

const TOOLKIT = "NVIDIA toolkit";

export function checkEngines(host: Host): Finding[] {
  const hasDocker = host.hasProgram("dockerd");
  const present = [
    hasDocker && docker,
    // Docker brings a containerd of its own, which needs no set-up.
    host.hasProgram("containerd") && (!hasDocker || readWrapping(host, "containerd")) && containerd,
    host.hasProgram("podman") && podman,
  ].filter((installer) => !!installer);
  if (!present[0]) return [ok("engines", "no container engine is installed")];
  const first = present.find(({ name }) => readWrapping(host, name)) ?? present[0];
  return [
    ...present.flatMap((installer) =>
      attempt(installer.name, () => [checkEngine(host, installer)]),
    ),
    ...attempt(TOOLKIT, () => checkToolkit(host, first)),
  ];
}

export function checkScheduler(host: Host): Finding[] {
  const problems = checkSlurm(host);
  if (problems === undefined) return [];
  if (problems.length === 0) return [ok("slurm", "the plugin is listed, and fits this release")];
  return problems.map(({ problem, remedy, isBroken }) =>
    (isBroken ? fail : warn)("slurm", problem, remedy),
  );
}

function checkEngine(host: Host, installer: Installer): Finding {
  const { name } = installer;
  const remedy = installing(installer);
  const wrapping = readWrapping(host, name);
  const needed = wrapping ? [wrapperPath(host, name), wrapping.hook, wrapping.runtime] : [];
  const missing = needed.find((program) => program !== undefined && !host.hasProgram(program));
  if (missing !== undefined) return fail(name, `${missing} is missing`, remedy);

  const toolkitFiles = foreignFiles(host, chainBelowToolkit(host));
  const [file] = foreignFiles(host, installer.install(host, {})).filter(
    (path) => !toolkitFiles.includes(path),
  );
  if (file === undefined) return ok(name, "every container passes through gpuslice");
  if (wrapping) return warn(name, `by ${file}, containers can pass gpuslice by`, remedy);
  return isSetUpByHand(host, file)
    ? ok(name, `${file} names gpuslice, though \`gpuslice install\` did not write it`)
    : warn(name, "it is not set up, so it ignores requests for a slice", remedy);
}

function checkToolkit(host: Host, installer: Installer): Finding[] {
  const plan = chainBelowToolkit(host);
  if (plan.changes.length === 0) return [];
  const [file] = foreignFiles(host, plan);
  if (file === undefined || (!readWrapping(host, installer.name) && isSetUpByHand(host, file))) {
    return [ok(TOOLKIT, "its runtime calls gpuslice")];
  }
  const problem = `gpuslice is not the first runtime in ${file}, so \`--runtime nvidia\` has no limits`;
  return [warn(TOOLKIT, problem, installing(installer))];
}

/** Other programs' files that the plan would change. */
function foreignFiles(host: Host, { changes }: Plan): string[] {
  const foreign = changes.filter(({ path }) => !path.startsWith(`${host.prefix}/`));
  return pendingChanges({ changes: foreign, notes: [] }).map(({ path }) => path);
}

function isSetUpByHand(host: Host, file: string): boolean {
  const text = host.readText(file) ?? "";
  return text.includes("gpuslice-runtime") && !text.includes(`${host.prefix}/`);
}

function installing({ name }: Installer): string {
  return `run \`sudo gpuslice install ${name}\`, and reload what it says`;
}
