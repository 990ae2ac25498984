// Installs into Docker: registers the wrapper as a runtime in daemon.json.
import { join } from "node:path";
import { parsePairs } from "../policy/request/sources.js";
import { ConfigFile } from "./config-file.js";
import { optionPath, optionValues } from "./daemons.js";
import { restoreDefault, wrapDefault, type Runtimes } from "./default-runtime.js";
import * as engine from "./engine-config.js";
import { obstacleAt } from "./generated-configs.js";
import {
  type Daemon,
  type Host,
  type Installer,
  pathOption,
  type Plan,
  UnsupportedSetup,
} from "./installer.js";
import { JSON_SYNTAX } from "./json-syntax.js";
import { uninstallWrapper } from "./nvidia-toolkit.js";
import { RUNTIME_NAME, WRAPPER_OPTIONS, wrapperPath } from "./wrapper.js";

const ENGINE = "docker";
const ENTRY = ["runtimes", RUNTIME_NAME];

export const DOCKERD: engine.DaemonKind = {
  program: "dockerd",
  unit: "docker.service",
  configOptions: ["config-file"],
  usualConfig: "/etc/docker/daemon.json",
};
export const DOCKER_BUILT_IN_RUNTIMES = ["runc", "io.containerd.runc.v2"];

const RELOAD = "Run `sudo systemctl reload docker`; running containers are not disturbed.";
const ONLY_BY_NAME = `Only containers started with \`--runtime ${RUNTIME_NAME}\` are limited.`;
const ONLY_NEW_CONTAINERS = "Existing containers keep their runtime: recreate them to limit them.";
const AFTER_UNINSTALL =
  "Docker follows at its next restart. Until then the wrapper only refuses requests.";

type DockerConfig = Runtimes & Readonly<{ readers: readonly Daemon[] }>;

export const docker: Installer = {
  name: ENGINE,
  describe: "Docker and Compose",
  options: { file: pathOption("Docker's config", "the one that dockerd reads") },
  installOptions: WRAPPER_OPTIONS,

  install(host, options) {
    const path = engine.configToInstallInto(host, DOCKERD, options);
    const config = readConfig(host, path);
    const { file } = config;
    const obstacle = obstacleAt(host, path);
    if (obstacle) throw obstacle;
    const isDefaultByFlag = daemonWithOurFlag(config) !== undefined;
    if (options.default !== false && !isDefaultByFlag) refuseDefaultRuntimeFlag(config);

    const wrapped = wrapDefault(host, { ...config, isDefaultByFlag }, options);
    if (!file.names(["runtimes"]).includes(RUNTIME_NAME)) {
      const fragment = ConfigFile.fragment(host, "docker-daemon.json", JSON_SYNTAX);
      const runtimeArgs = file.strings(["runtimes", wrapped.baseRuntime, "runtimeArgs"]);
      file.set(ENTRY, fragment.get(ENTRY));
      file.set(ENTRY, { runtimeArgs });
    }
    file.set(ENTRY, { path: wrapperPath(host, ENGINE) });
    validate(host, config);

    const scope = options.default === false ? ONLY_BY_NAME : ONLY_NEW_CONTAINERS;
    const others = engine.notesOnOtherDaemons(host, DOCKERD, path);
    return [...wrapped.plan, ...file.plan(RELOAD, scope, ...others)];
  },

  uninstall(host, options) {
    const paths = engine.configsToUninstallFrom(host, DOCKERD, options);
    return [
      ...paths.flatMap((path) => uninstallFrom(host, readConfig(host, path))),
      ...uninstallWrapper(host, ENGINE),
    ];
  },
};

function uninstallFrom(host: Host, config: DockerConfig): Plan {
  const { file } = config;
  restoreDefault(host, config);
  const reason = file.get(ENTRY) === undefined ? undefined : reasonToStay(host, config);
  if (reason === undefined && file.get(ENTRY) !== undefined) {
    file.set(file.names(["runtimes"]).length > 1 ? ENTRY : ["runtimes"], undefined);
  }
  validate(host, config);
  const notes = reason ? [`The runtime "${RUNTIME_NAME}" stays registered, or ${reason}.`] : [];
  return [...notes, ...file.plan(AFTER_UNINSTALL)];
}

function daemonWithOurFlag({ readers }: DockerConfig): Daemon | undefined {
  return readers.find((daemon) => optionValues(daemon, "default-runtime").at(-1) === RUNTIME_NAME);
}

function reasonToStay(host: Host, config: DockerConfig): string | undefined {
  const naming = daemonWithOurFlag(config);
  if (naming) {
    return `Docker could not start. Take --default-runtime out of ${naming.source}, and uninstall again`;
  }
  const users = countContainersOnRuntime(host, config);
  if (users === 0) return undefined;
  return `Docker could not start the ${users} container(s) made with it. Uninstall again when they are removed`;
}

function readConfig(host: Host, path: string): DockerConfig {
  const file = ConfigFile.read(host, path, JSON_SYNTAX);
  const readers = engine.readersOf(host, DOCKERD, path);
  const added = parsePairs(optionValues(readers[0], "add-runtime"));
  const programOf = (name: string): string | undefined =>
    DOCKER_BUILT_IN_RUNTIMES.includes(name)
      ? "runc"
      : (file.string(["runtimes", name, "path"]) ?? added[name]);
  return { engine: ENGINE, file, defaultKey: ["default-runtime"], programOf, readers };
}

/** Checked here as well as by `validate`, since dockerd before 23 has no --validate. */
function refuseDefaultRuntimeFlag({ file, readers }: DockerConfig): void {
  const daemon = readers.find((each) => optionValues(each, "default-runtime").length > 0);
  if (daemon === undefined) return;
  throw new UnsupportedSetup(
    `${daemon.source} has --default-runtime, and dockerd would not start with it in ${file.path} too`,
    `move it into that file as "default-runtime" and restart Docker, or use --no-default; nothing was changed`,
  );
}

/** A complaint counts only if dockerd accepts the file as it is now. */
function validate(host: Host, { file, readers }: DockerConfig): void {
  if (!file.isChanged) return;
  for (const daemon of readers) {
    const complaintAbout = (text: string): string | undefined =>
      host.withTemporaryFiles([text], ([copy = ""]) => {
        const answer = host.run(daemon, ["--validate", ...daemon.args, `--config-file=${copy}`]);
        return answer.complaint?.replaceAll(copy, file.path);
      });
    const complaint = complaintAbout(file.text);
    if (complaint !== undefined && complaintAbout(file.original || "{}") === undefined) {
      throw engine.refusalByEngine(DOCKERD.program, file.path, complaint);
    }
  }
}

/** Docker stores the runtime's name in each container, even if it was only the default then. */
function countContainersOnRuntime(host: Host, { file, readers }: DockerConfig): number {
  const dataRoot = optionPath(readers[0], "data-root", "graph", "g") ?? file.string(["data-root"]);
  const containers = join(dataRoot ?? "/var/lib/docker", "containers");
  return host
    .list(containers)
    .filter((id) =>
      host
        .readText(join(containers, id, "hostconfig.json"))
        ?.includes(`"Runtime":"${RUNTIME_NAME}"`),
    ).length;
}
