// Installs into containerd: adds a runtime handler that runs the wrapper to the CRI section of its
// configuration, and has it pass gpuslice's annotations on.
import { resolve } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { SliceError } from "../base/errors.js";
import { ConfigFile } from "./config-file.js";
import {
  CONTAINERD,
  type ContainerdConfig,
  dumpCopies,
  handlerNames,
  isCriDisabled,
  type Layer,
  layerOf,
  programOfHandler,
  readContainerdConfig,
  RUNC_SHIM,
} from "./containerd-config.js";
import { restoreDefault, wrapDefault, type Runtimes } from "./default-runtime.js";
import * as engine from "./engine-config.js";
import { GENERATED_CONTAINERD_CONFIGS, obstacleAt } from "./generated-configs.js";
import {
  type Host,
  type Installer,
  type InstallOptions,
  pathOption,
  UnsupportedSetup,
} from "./installer.js";
import { isToolkitRuntime, uninstallWrapper } from "./nvidia-toolkit.js";
import { TOML_SYNTAX } from "./toml-syntax.js";
import { RUNTIME_NAME, WRAPPER_OPTIONS, wrapperPath } from "./wrapper.js";

const ENGINE = "containerd";
const PLAIN_RUNC = { runtime_type: RUNC_SHIM };
const ANNOTATION_LISTS = ["pod_annotations", "container_annotations"];
const RESTART = "Run `sudo systemctl restart containerd`; running containers are not disturbed.";

export const containerd: Installer = {
  name: ENGINE,
  describe: "containerd, with ctr and nerdctl",
  options: { file: pathOption("containerd's config", "the one that containerd reads") },
  installOptions: WRAPPER_OPTIONS,

  install(host, options) {
    const obstacles = generatedConfigs(host).flatMap((path) => obstacleAt(host, path) ?? []);
    const config = chooseConfig(host, options, obstacles);
    const { effective } = config;
    const target = chooseLayer(config, options);
    const { file, handlersKey, version } = target;
    refuseMissingVersion(config, target);
    if (version !== undefined) file.set(["version"], version);
    const wrapped = wrapDefault(host, runtimesOf(target, effective), options);

    // Defining any handler removes the built-in runc handler, so that one is written out too.
    if (handlerNames(effective).length === 0) file.set([...handlersKey, "runc"], PLAIN_RUNC);
    const ours = [...handlersKey, RUNTIME_NAME];
    for (const layer of file.get(ours) === undefined ? effective : []) {
      file.set(ours, layer.file.get([...layer.handlersKey, wrapped.baseRuntime]) ?? {});
    }
    file.set(ours, { ...PLAIN_RUNC, options: { BinaryName: wrapperPath(host, ENGINE) } });
    const viaToolkit = options.default === false ? [] : toolkitHandlers(effective);
    for (const name of [RUNTIME_NAME, ...viaToolkit]) {
      const layer = effective.findLast((each) => handlerNames([each]).includes(name)) ?? target;
      editAnnotations(host, layer, name, (listed, wanted) => [
        ...wanted.filter((pattern) => !listed.includes(pattern)),
        ...listed,
      ]);
    }
    refuseIfIgnored(config, target, validate(host, config), options);

    const changes = config.layers.flatMap((layer) => layer.file.plan());
    const notes = [
      RESTART,
      `ctr and nerdctl do not read that config: give them ${wrapperPath(host, ENGINE)} as --runc-binary and --runtime.`,
      ...(target === config.root
        ? []
        : [`If whatever wrote ${file.path} writes it again, run this command again.`]),
      ...engine.notesOnOtherDaemons(host, CONTAINERD, config.root.file.path),
      ...obstacles.map(({ message }) => `Another containerd is not set up: ${message}.`),
    ];
    return [...wrapped.plan, ...changes, ...(changes.length > 0 ? notes : [])];
  },

  uninstall(host, options) {
    const changes = engine.configsToUninstallFrom(host, CONTAINERD, options).flatMap((path) => {
      const config = readContainerdConfig(host, path);
      const { layers, effective } = config;
      for (const layer of layers) {
        uninstallFrom(host, layer, effective.includes(layer) ? effective : [layer]);
      }
      validate(host, config);
      return layers.flatMap(({ file }) => file.plan());
    });
    const notes = changes.length > 0 ? [RESTART] : [];
    return [...changes, ...notes, ...uninstallWrapper(host, ENGINE)];
  },
};

/** The configurations on this host that k3s or a program like it generates. */
export function generatedConfigs(host: Host): string[] {
  return GENERATED_CONTAINERD_CONFIGS.filter((path) => host.readText(path) !== undefined);
}

/** If `--file` is one that the daemon imports, the configuration is still the daemon's whole one. */
function chooseConfig(
  host: Host,
  options: InstallOptions,
  obstacles: readonly SliceError[],
): ContainerdConfig {
  const path = engine.configToInstallInto(host, CONTAINERD, options);
  const isGuess = options.file === undefined && host.daemons(CONTAINERD.program).length === 0;
  const obstacle = obstacleAt(host, path) ?? (isGuess ? obstacles[0] : undefined);
  if (obstacle) throw obstacle;

  const roots = options.file === undefined ? [] : engine.configsInUse(host, CONTAINERD);
  const importing = roots
    .map((root) => readContainerdConfig(host, root))
    .find(({ layers }) => layers.some(({ file }) => file.path === path));
  return importing ?? readContainerdConfig(host, path);
}

/** The file to edit: the one whose default runtime takes precedence, if any sets it. */
function chooseLayer({ root, effective }: ContainerdConfig, options: InstallOptions): Layer {
  return (
    effective.findLast(({ file, defaultKey }) => file.string(defaultKey) !== undefined) ??
    effective.findLast((layer) => handlerNames([layer]).includes(RUNTIME_NAME)) ??
    effective.find(({ file }) => options.file && file.path === resolve(options.file)) ??
    effective[0] ??
    root
  );
}

function runtimesOf({ file, defaultKey }: Layer, visible: readonly Layer[]): Runtimes {
  return { engine: ENGINE, file, defaultKey, programOf: (name) => programOfHandler(visible, name) };
}

function uninstallFrom(host: Host, layer: Layer, visible: readonly Layer[]): void {
  const { file, handlersKey } = layer;
  restoreDefault(host, runtimesOf(layer, visible));
  if (file.get([...handlersKey, RUNTIME_NAME]) !== undefined) {
    file.set([...handlersKey, RUNTIME_NAME], undefined);
    if (isDeepStrictEqual(file.get(handlersKey), { runc: PLAIN_RUNC })) {
      file.set([...handlersKey, "runc"], undefined);
    }
  }
  for (const name of toolkitHandlers(visible)) {
    editAnnotations(host, layer, name, (listed, wanted) =>
      listed.filter((pattern) => !wanted.includes(pattern)),
    );
  }
}

/** These reach the wrapper through NVIDIA's runtime, so they must pass requests on as well. */
function toolkitHandlers(layers: readonly Layer[]): string[] {
  return handlerNames(layers).filter((name) =>
    isToolkitRuntime(programOfHandler(layers, name) ?? ""),
  );
}

function editAnnotations(
  host: Host,
  { file, handlersKey }: Layer,
  handler: string,
  edit: (listed: string[], wanted: string[]) => string[],
): void {
  const fragment = layerOf(ConfigFile.fragment(host, "containerd-v3.toml", TOML_SYNTAX));
  for (const list of ANNOTATION_LISTS) {
    const wanted = fragment.file.strings([...fragment.handlersKey, RUNTIME_NAME, list]) ?? [];
    const listed = file.strings([...handlersKey, handler, list]) ?? [];
    const edited = edit(listed, wanted);
    if (edited.length === listed.length) continue;
    file.set([...handlersKey, handler, list], edited.length > 0 ? edited : undefined);
  }
}

/** containerd 1 reads a file with no version as version 1, and 2.1 skips its CRI section. */
function refuseMissingVersion(config: ContainerdConfig, { file, version }: Layer): void {
  if (version !== undefined) return;
  if (file.names(["plugins"]).some((name) => name.startsWith("io.containerd."))) {
    const problem = `${file.path} has no version, but names its plugins as version 2 and later do`;
    throw new SliceError("BAD_CONFIG", problem, "add its `version` line and try again");
  }
  if (config.release === undefined || config.release.startsWith("1.") || isCriDisabled(config))
    return;
  throw new UnsupportedSetup(
    `${file.path} has no version, so containerd ${config.release} would ignore the runtimes in it`,
    "convert it to version 2 or later (see `containerd config migrate`) and try again; nothing was changed",
  );
}

/** Returns containerd's view of the edited files. A complaint counts only if the edits cause it. */
function validate(host: Host, config: ContainerdConfig): Layer | undefined {
  const changed = config.layers.find(({ file }) => file.isChanged);
  if (changed === undefined) return undefined;
  const { merged, complaint } = dumpCopies(host, config, "text");
  if (complaint !== undefined && dumpCopies(host, config, "original").complaint === undefined) {
    throw engine.refusalByEngine(CONTAINERD.program, changed.file.path, complaint);
  }
  return merged;
}

function refuseIfIgnored(
  config: ContainerdConfig,
  target: Layer,
  merged: Layer | undefined,
  options: InstallOptions,
): void {
  if (merged === undefined || isCriDisabled(config)) return;
  const isDefault = merged.file.string(merged.defaultKey) === RUNTIME_NAME;
  if (options.default === false ? handlerNames([merged]).includes(RUNTIME_NAME) : isDefault) return;
  throw new UnsupportedSetup(
    `according to \`containerd config dump\`, containerd would ignore the runtimes in ${target.file.path}`,
    "give that file and its imports one `version` that this containerd knows; nothing was changed",
  );
}
