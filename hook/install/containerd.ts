// Installs into containerd: adds a runtime handler that runs the wrapper to the CRI section of
// config.toml, and has it pass gpuslice's annotations on.
import { basename, dirname, resolve } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { SliceError } from "../base/errors.js";
import { ConfigFile, type KeyPath } from "./config-file.js";
import { restoreDefault, wrapDefault, type Runtimes } from "./default-runtime.js";
import { type Host, type Installer, type InstallOptions, pathOption } from "./installer.js";
import { uninstallWrapper } from "./nvidia-toolkit.js";
import { matchingPaths } from "./patterns.js";
import { TOML_SYNTAX } from "./toml-syntax.js";
import { RUNTIME_NAME, WRAPPER_OPTIONS, wrapperPath } from "./wrapper.js";

const ENGINE = "containerd";
const CONFIG_TOML = "/etc/containerd/config.toml";
const RUNC_SHIM = "io.containerd.runc.v2";
const PLAIN_RUNC = { runtime_type: RUNC_SHIM };
const ANNOTATION_LISTS = ["pod_annotations", "container_annotations"];
const RESTART = "Run `sudo systemctl restart containerd`; running containers are not disturbed.";

type Handlers = Runtimes &
  Readonly<{
    version: number;
    /** The key of the table of runtime handlers. */
    key: KeyPath;
    /** The annotation patterns that gpuslice needs in one of ANNOTATION_LISTS. */
    patterns: (list: string) => string[];
  }>;

export const containerd: Installer = {
  name: ENGINE,
  describe: "containerd, with ctr and nerdctl",
  options: { file: pathOption("containerd's config", CONFIG_TOML) },
  installOptions: WRAPPER_OPTIONS,

  install(host, options) {
    const handlers = readHandlers(host, options);
    const { file, key } = handlers;
    const ours = [...key, RUNTIME_NAME];
    refuseIfOverridden(host, handlers);
    if (handlers.version > 1) file.set(["version"], handlers.version);
    const wrapped = wrapDefault(host, handlers, options);

    // Defining any handler removes the built-in runc handler, so that one is written out too.
    if (file.names(key).length === 0) file.set([...key, "runc"], PLAIN_RUNC);
    if (file.get(ours) === undefined) file.set(ours, file.get([...key, wrapped.baseRuntime]));
    file.set(ours, { ...PLAIN_RUNC, options: { BinaryName: wrapperPath(host, ENGINE) } });
    const viaToolkit = options.default === false ? [] : toolkitHandlers(handlers);
    for (const name of [RUNTIME_NAME, ...viaToolkit]) {
      editAnnotations(handlers, name, (listed, wanted) => [
        ...wanted.filter((pattern) => !listed.includes(pattern)),
        ...listed,
      ]);
    }

    const clients = `ctr and nerdctl do not read that config: give them ${wrapperPath(host, ENGINE)} as --runc-binary and --runtime.`;
    return [...wrapped.plan, ...file.plan(RESTART, clients)];
  },

  uninstall(host, options) {
    const handlers = readHandlers(host, options);
    const { file, key } = handlers;
    restoreDefault(host, handlers);
    if (file.get([...key, RUNTIME_NAME]) !== undefined) {
      file.set([...key, RUNTIME_NAME], undefined);
      if (isDeepStrictEqual(file.get(key), { runc: PLAIN_RUNC }))
        file.set([...key, "runc"], undefined);
    }
    for (const name of toolkitHandlers(handlers)) {
      editAnnotations(handlers, name, (listed, wanted) =>
        listed.filter((pattern) => !wanted.includes(pattern)),
      );
    }

    return [...file.plan(RESTART), ...uninstallWrapper(host, ENGINE)];
  },
};

function readHandlers(host: Host, options: InstallOptions): Handlers {
  const file = ConfigFile.read(host, options.file ?? CONFIG_TOML, TOML_SYNTAX);
  const version = versionOf(file);
  const fragment = ConfigFile.fragment(
    host,
    `containerd-v${version < 3 ? 2 : 3}.toml`,
    TOML_SYNTAX,
  );
  const [plugin = ""] = fragment.names(["plugins"]);
  const section = ["plugins", version === 1 ? "cri" : plugin, "containerd"];
  const key = [...section, "runtimes"];
  return {
    engine: ENGINE,
    file,
    version,
    key,
    defaultKey: [...section, "default_runtime_name"],
    patterns: (list) =>
      fragment.strings(["plugins", plugin, "containerd", "runtimes", RUNTIME_NAME, list]) ?? [],
    programOf: (name) =>
      (file.string([...key, name, "runtime_type"]) ?? RUNC_SHIM).startsWith("io.containerd.runc.")
        ? (file.string([...key, name, "options", "BinaryName"]) ?? "runc")
        : undefined,
  };
}

/**
 * Version 1, as in the file that Docker's packages ship, differs from 2 in the plugin's name.
 * Version 4 has the same CRI section as 3.
 */
function versionOf(file: ConfigFile): number {
  const version = file.names([]).length === 0 ? 2 : file.get(["version"]);
  if (version === 1 || version === 2 || version === 3 || version === 4) return version;
  if (version !== undefined) {
    throw new SliceError(
      "BAD_CONFIG",
      `${file.path}: config version ${JSON.stringify(version)} is not known`,
      "versions 1 to 4 are; for a later one, adapt oci-config/engines/containerd-v3.toml by hand",
    );
  }
  if (!file.names(["plugins"]).some((name) => name.startsWith("io.containerd."))) return 1;
  throw new SliceError(
    "BAD_CONFIG",
    `${file.path} has no version, but names its plugins as version 2 and later do`,
    "add its `version` line and try again",
  );
}

/** These reach the wrapper through NVIDIA's runtime, so they must pass requests on as well. */
function toolkitHandlers({ file, key, programOf }: Handlers): string[] {
  return file
    .names(key)
    .filter((name) => basename(programOf(name) ?? "").startsWith("nvidia-container-runtime"));
}

function editAnnotations(
  { file, key, patterns }: Handlers,
  handler: string,
  edit: (listed: string[], wanted: string[]) => string[],
): void {
  for (const list of ANNOTATION_LISTS) {
    const listed = file.strings([...key, handler, list]) ?? [];
    const edited = edit(listed, patterns(list));
    if (edited.length === listed.length) continue;
    file.set([...key, handler, list], edited.length > 0 ? edited : undefined);
  }
}

/**
 * containerd 1 replaces a plugin's whole section with an imported file's, and 2 merges the two
 * with the import winning. NVIDIA's toolkit writes such a file from its release 1.18 on.
 */
function refuseIfOverridden(host: Host, { file, key }: Handlers): void {
  const overriding = (file.strings(["imports"]) ?? [])
    .flatMap((pattern) => matchingPaths(host, resolve(dirname(file.path), pattern)))
    .filter((path) => path !== resolve(file.path))
    .findLast(
      (path) => ConfigFile.read(host, path, TOML_SYNTAX).get(key.slice(0, 2)) !== undefined,
    );
  if (overriding === undefined) return;
  throw new SliceError(
    "BAD_CONFIG",
    `${file.path} imports ${overriding}, which overrides its runtimes`,
    `install into that one, with --file ${overriding}`,
  );
}
