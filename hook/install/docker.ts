// Installs into Docker: registers the wrapper as a runtime in daemon.json.
import { join } from "node:path";
import { ConfigFile } from "./config-file.js";
import { restoreDefault, wrapDefault, type Runtimes } from "./default-runtime.js";
import { type Host, type Installer, type InstallOptions, pathOption } from "./installer.js";
import { JSON_SYNTAX } from "./json-syntax.js";
import { uninstallWrapper } from "./nvidia-toolkit.js";
import { RUNTIME_NAME, WRAPPER_OPTIONS, wrapperPath } from "./wrapper.js";

const ENGINE = "docker";
const DAEMON_JSON = "/etc/docker/daemon.json";
const ENTRY = ["runtimes", RUNTIME_NAME];

const RELOAD = "Run `sudo systemctl reload docker`; running containers are not disturbed.";
const ONLY_BY_NAME = `Only containers started with \`--runtime ${RUNTIME_NAME}\` are limited.`;
const ONLY_NEW_CONTAINERS = "Existing containers keep their runtime: recreate them to limit them.";
const AFTER_UNINSTALL =
  "Docker follows at its next restart. Until then the wrapper only refuses requests.";

export const docker: Installer = {
  name: ENGINE,
  describe: "Docker and Compose",
  options: { file: pathOption("Docker's config", DAEMON_JSON) },
  installOptions: WRAPPER_OPTIONS,

  install(host, options) {
    const runtimes = readRuntimes(host, options);
    const { file } = runtimes;
    const wrapped = wrapDefault(host, runtimes, options);
    if (!file.names(["runtimes"]).includes(RUNTIME_NAME)) {
      const fragment = ConfigFile.fragment(host, "docker-daemon.json", JSON_SYNTAX);
      const runtimeArgs = file.strings(["runtimes", wrapped.baseRuntime, "runtimeArgs"]);
      file.set(ENTRY, fragment.get(ENTRY));
      file.set(ENTRY, { runtimeArgs });
    }
    file.set(ENTRY, { path: wrapperPath(host, ENGINE) });

    const scope = options.default === false ? ONLY_BY_NAME : ONLY_NEW_CONTAINERS;
    return [...wrapped.plan, ...file.plan(RELOAD, scope)];
  },

  uninstall(host, options) {
    const runtimes = readRuntimes(host, options);
    const { file } = runtimes;
    const notes: string[] = [];
    restoreDefault(host, runtimes);

    const users = file.get(ENTRY) === undefined ? 0 : countContainersOnRuntime(host, file);
    if (users > 0) {
      notes.push(
        `The runtime "${RUNTIME_NAME}" stays registered, or Docker could not start the ${users} ` +
          "container(s) made with it. Uninstall again when they are removed.",
      );
    } else if (file.get(ENTRY) !== undefined) {
      file.set(file.names(["runtimes"]).length > 1 ? ENTRY : ["runtimes"], undefined);
    }
    return [...notes, ...file.plan(AFTER_UNINSTALL), ...uninstallWrapper(host, ENGINE)];
  },
};

function readRuntimes(host: Host, options: InstallOptions): Runtimes {
  const file = ConfigFile.read(host, options.file ?? DAEMON_JSON, JSON_SYNTAX);
  const programOf = (name: string): string | undefined =>
    ["runc", "io.containerd.runc.v2"].includes(name)
      ? "runc"
      : file.string(["runtimes", name, "path"]);
  return { engine: ENGINE, file, defaultKey: ["default-runtime"], programOf };
}

/** Docker stores the runtime's name in each container, even if it was only the default then. */
function countContainersOnRuntime(host: Host, file: ConfigFile): number {
  const containers = join(file.string(["data-root"]) ?? "/var/lib/docker", "containers");
  return host
    .list(containers)
    .filter((id) =>
      host
        .readText(join(containers, id, "hostconfig.json"))
        ?.includes(`"Runtime":"${RUNTIME_NAME}"`),
    ).length;
}
