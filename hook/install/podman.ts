// Installs into Podman, through its directory of OCI hooks. A hook's conditions cannot test a
// container's environment or devices, so the wrapper runs for every container at the precreate
// stage, and adds the real hooks where they are needed.
import { join } from "node:path";
import { SliceError } from "../base/errors.js";
import { ConfigFile } from "./config-file.js";
import { type Host, type Installer, type InstallOptions, pathOption } from "./installer.js";
import { JSON_SYNTAX } from "./json-syntax.js";
import { addToToolkit, uninstallWrapper } from "./nvidia-toolkit.js";
import { TOML_SYNTAX } from "./toml-syntax.js";
import { installWrapper, WRAPPER_NAME, wrapperPath } from "./wrapper.js";

const ENGINE = "podman";
/** Podman runs hooks in the order of their names, and ours should see what the others add. */
const HOOK_FILE = "zz-gpuslice.json";
/** The only directory that Podman reads by default, for root and for other users alike. */
const DEFAULT_HOOK_DIRECTORY = "/usr/share/containers/oci/hooks.d";
const CONTAINERS_CONFS = [
  "/usr/share/containers/containers.conf",
  "/etc/containers/containers.conf",
];
const DROP_INS = "/etc/containers/containers.conf.d";

export const podman: Installer = {
  name: ENGINE,
  describe: "Podman, with runc or crun",
  options: { file: pathOption("The hook file", `${HOOK_FILE} in Podman's hook directory`) },
  installOptions: {},

  install(host, options) {
    const hook = ConfigFile.fragment(host, "podman-hook.json", JSON_SYNTAX);
    hook.set(["hook", "path"], wrapperPath(host, ENGINE));
    const path = options.file ?? join(hookDirectory(host), HOOK_FILE);
    refuseIfForeign(host, options);
    const file = { path, content: hook.text, backup: options.file !== undefined };
    const note = "Nothing needs reloading: Podman reads its hooks whenever a container starts.";
    return [...installWrapper(host, ENGINE, {}), file, note, ...addToToolkit(host)];
  },

  uninstall(host, options) {
    refuseIfForeign(host, options);
    const backup = options.file !== undefined;
    const removals = hookFiles(host, options).map((path) => ({ path, content: undefined, backup }));
    return [...removals, ...uninstallWrapper(host, ENGINE)];
  },
};

/** Other installers edit the `--file`. This one overwrites or removes it, so it must be ours. */
function refuseIfForeign(host: Host, { file }: InstallOptions): void {
  const text = file === undefined ? "" : (host.readText(file) ?? "");
  if (text.trim() === "" || text.includes(`/${WRAPPER_NAME}"`)) return;
  throw new SliceError(
    "BAD_USAGE",
    `${file} is not gpuslice's hook file, so it was left alone`,
    `give --file a name of its own in Podman's hook directory, such as ${HOOK_FILE}`,
  );
}

function hookFiles(host: Host, { file }: InstallOptions): string[] {
  if (file !== undefined) return [file];
  return [DEFAULT_HOOK_DIRECTORY, ...(configuredDirectories(host) ?? [])].map((directory) =>
    join(directory, HOOK_FILE),
  );
}

function hookDirectory(host: Host): string {
  const directory = (configuredDirectories(host) ?? [DEFAULT_HOOK_DIRECTORY]).at(-1);
  if (directory !== undefined) return directory;
  throw new SliceError(
    "BAD_CONFIG",
    "hooks_dir is empty in containers.conf, so Podman may run no hooks",
    'list a directory there, such as "/etc/containers/oci/hooks.d", and try again',
  );
}

function configuredDirectories(host: Host): string[] | undefined {
  const dropIns = host.list(DROP_INS).filter((name) => name.endsWith(".conf"));
  return [...CONTAINERS_CONFS, ...dropIns.map((name) => join(DROP_INS, name))]
    .map((path) => ConfigFile.read(host, path, TOML_SYNTAX).get(["engine", "hooks_dir"]))
    .findLast((value) => Array.isArray(value))
    ?.filter((item) => typeof item === "string"); // Podman 5 allows {append = true} in the list
}
