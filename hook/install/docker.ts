// Installs into Docker: registers the wrapper as a runtime in daemon.json.
import { join } from "node:path";
import { ConfigFile } from "./config-file.js";
import { restoreDefault, wrapDefault, type Runtimes } from "./default-runtime.js";
import {
  fileOption,
  joinPlans,
  type InstallOptions,
  type Host,
  type Installer,
} from "./installer.js";
import { JSON_SYNTAX } from "./json-syntax.js";
import { removeFromToolkit } from "./nvidia-toolkit.js";
import { disableWrapper, RUNTIME_NAME, WRAPPER_OPTIONS, wrapperPath } from "./wrapper.js";

const ENGINE = "docker";
const DAEMON_JSON = "/etc/docker/daemon.json";
const ENTRY = ["runtimes", RUNTIME_NAME];

export const docker: Installer = {
  name: ENGINE,
  describe: "Docker and Compose",
  options: { file: fileOption("Docker's config", DAEMON_JSON) },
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

    const changes = file.changes();
    const notes = [
      "Run `sudo systemctl reload docker`; running containers are not disturbed.",
      options.default === false
        ? `Only containers started with \`--runtime ${RUNTIME_NAME}\` are limited.`
        : "Existing containers keep their runtime: recreate them to limit them.",
    ];
    return joinPlans(wrapped, { changes, notes: changes.length > 0 ? notes : [] });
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
    const changes = file.changes();
    if (changes.length > 0) {
      notes.push(
        "Docker follows at its next restart. Until then the wrapper only refuses requests.",
      );
    }
    return joinPlans(
      { changes: [...changes, ...disableWrapper(host, ENGINE)], notes },
      removeFromToolkit(host, ENGINE),
    );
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
