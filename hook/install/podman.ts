// Podman has a hook directory, but its conditions cannot see a container's environment or devices.
// So the wrapper runs for every container, at the precreate stage, and adds the hooks where needed.
import { join } from "node:path";
import { SliceError } from "../base/errors.js";
import { ConfigFile } from "./config-file.js";
import { fileOption, joinPlans, type Choices, type Host, type Installer } from "./installer.js";
import { JSON_SYNTAX } from "./json-syntax.js";
import { chainBelowToolkit, unchainFromToolkit } from "./nvidia-toolkit.js";
import { TOML_SYNTAX } from "./toml-syntax.js";
import { installWrapper, retireWrapper, WRAPPER_NAME, wrapperPath } from "./wrapper.js";

const ENGINE = "podman";
/** Podman runs hooks in the order of their names, and ours should see what the others add. */
const HOOK_FILE = "zz-gpuslice.json";
/** The one directory that Podman reads with no setting, for root and for other users alike. */
const STANDING_DIRECTORY = "/usr/share/containers/oci/hooks.d";
const SETTINGS = ["/usr/share/containers/containers.conf", "/etc/containers/containers.conf"];
const DROP_INS = "/etc/containers/containers.conf.d";

export const podman: Installer = {
  name: ENGINE,
  describe: "Podman, with runc or crun",
  options: { file: fileOption("The hook file", `${HOOK_FILE} in Podman's hook directory`) },
  installOptions: {},

  install(host, choices) {
    const hook = ConfigFile.fragment(host, "podman-hook.json", JSON_SYNTAX);
    hook.set(["hook", "path"], wrapperPath(host, ENGINE));
    const path = choices.file ?? join(hookDirectory(host), HOOK_FILE);
    refuseIfForeign(host, choices);
    const file = { path, content: hook.text, mode: 0o644, backup: choices.file !== undefined };
    const notes = ["Nothing needs reloading: Podman reads its hooks whenever a container starts."];
    return joinPlans(
      { changes: [...installWrapper(host, ENGINE, {}), file], notes },
      chainBelowToolkit(host),
    );
  },

  uninstall(host, choices) {
    refuseIfForeign(host, choices);
    const removals = hookFiles(host, choices).map((path) => ({
      path,
      content: undefined,
      mode: 0o644,
      backup: choices.file !== undefined,
    }));
    return joinPlans(
      { changes: [...removals, ...retireWrapper(host, ENGINE)], notes: [] },
      unchainFromToolkit(host, ENGINE),
    );
  },
};

/** For other engines `--file` is their config, which is edited. Here it is written or removed whole. */
function refuseIfForeign(host: Host, { file }: Choices): void {
  const text = file === undefined ? "" : (host.readText(file) ?? "");
  if (text.trim() === "" || text.includes(`/${WRAPPER_NAME}"`)) return;
  throw new SliceError(
    "BAD_USAGE",
    `${file} is not gpuslice's hook file, so it was left alone`,
    `give --file a name of its own in Podman's hook directory, such as ${HOOK_FILE}`,
  );
}

function hookFiles(host: Host, { file }: Choices): string[] {
  if (file !== undefined) return [file];
  return [STANDING_DIRECTORY, ...(configuredDirectories(host) ?? [])].map((directory) =>
    join(directory, HOOK_FILE),
  );
}

function hookDirectory(host: Host): string {
  const directory = (configuredDirectories(host) ?? [STANDING_DIRECTORY]).at(-1);
  if (directory !== undefined) return directory;
  throw new SliceError(
    "BAD_CONFIG",
    "hooks_dir is empty in containers.conf, so Podman may run no hooks",
    'list a directory there, such as "/etc/containers/oci/hooks.d", and try again',
  );
}

function configuredDirectories(host: Host): string[] | undefined {
  const dropIns = host.list(DROP_INS).filter((name) => name.endsWith(".conf"));
  return [...SETTINGS, ...dropIns.map((name) => join(DROP_INS, name))]
    .map((path) => ConfigFile.read(host, path, TOML_SYNTAX).get(["engine", "hooks_dir"]))
    .findLast((value) => Array.isArray(value))
    ?.filter((item) => typeof item === "string"); // Podman 5 allows {append = true} in the list
}
