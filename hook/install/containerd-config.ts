// Reads containerd's whole configuration, with its imports, and runs `containerd config dump` on it.
import { dirname, resolve } from "node:path";
import { SliceError } from "../base/errors.js";
import { ConfigFile, type KeyPath } from "./config-file.js";
import { type DaemonKind, readersOf } from "./engine-config.js";
import type { Daemon, Host } from "./installer.js";
import { matchingPaths } from "./patterns.js";
import { TOML_SYNTAX } from "./toml-syntax.js";

export const CONTAINERD: DaemonKind = {
  program: "containerd",
  unit: "containerd.service",
  configOptions: ["config", "c"],
  usualConfig: "/etc/containerd/config.toml",
};
export const RUNC_SHIM = "io.containerd.runc.v2";

const CRI_V1 = "cri";
const CRI_V2 = "io.containerd.grpc.v1.cri";
/** Version 4 has the same CRI section as 3. */
const CRI_V3 = "io.containerd.cri.v1.runtime";

/** One file, with the keys that the CRI plugin's settings have in its version. */
export type Layer = Readonly<{
  file: ConfigFile;
  /** Undefined if the file has settings but no version, as the one in Docker's packages. */
  version: number | undefined;
  pluginKey: KeyPath;
  handlersKey: KeyPath;
  defaultKey: KeyPath;
}>;

export type ContainerdConfig = Readonly<{
  root: Layer;
  /** The root and all that it imports, in the order of loading. */
  layers: readonly Layer[];
  /** Those whose CRI settings count. A later one wins. */
  effective: readonly Layer[];
  reader: Daemon | undefined;
  /** Such as "2.1", if containerd can be asked. */
  release: string | undefined;
}>;

export function readContainerdConfig(host: Host, path: string): ContainerdConfig {
  const [reader] = readersOf(host, CONTAINERD, path);
  const release = reader && / v?(\d+\.\d+)\./.exec(host.run(reader, ["--version"]).output)?.[1];
  const root = layerOf(ConfigFile.read(host, path, TOML_SYNTAX));
  const layers = withImports(host, root, reader, release);

  // Before 2.1, containerd replaces a plugin's whole section with that of an imported file.
  const merges = release === undefined ? (root.version ?? 1) >= 3 : !/^1\.|^2\.0$/.test(release);
  const last = layers.findLast(({ file, pluginKey }) => file.get(pluginKey) !== undefined);
  return { root, layers, effective: merges ? layers : [last ?? root], reader, release };
}

function withImports(host: Host, root: Layer, reader?: Daemon, release?: string): Layer[] {
  const layers = new Map([[root.file.path, root]]);
  const loaded = release?.startsWith("1.") && reader ? loadedFiles(host, root, reader) : undefined;
  // Breadth first, as containerd does: a Map's iterator also visits what is added meanwhile.
  for (const { file } of layers.values()) {
    const paths = (file.strings(["imports"]) ?? [])
      .flatMap((pattern) => matchingPaths(host, resolve(dirname(file.path), pattern)))
      .filter((path) => !layers.has(path) && (loaded?.includes(path) ?? true));
    for (const path of paths) {
      layers.set(path, layerOf(ConfigFile.read(host, path, TOML_SYNTAX), root.version));
    }
  }
  return [...layers.values()];
}

/** containerd 1.6 and 1.7 match a relative pattern in their working directory, but list the result. */
function loadedFiles(host: Host, { file }: Layer, reader: Daemon): string[] | undefined {
  if (file.get(["imports"]) === undefined) return undefined;
  const listed = dump(host, reader, file.path).merged?.file.strings(["imports"]);
  return listed?.map((path) => resolve(reader.directory, path));
}

/** An imported file that gives no version has that of the root. */
export function layerOf(file: ConfigFile, rootVersion?: number): Layer {
  const version = versionOf(file) ?? rootVersion;
  const plugin = version === undefined || version === 1 ? CRI_V1 : version === 2 ? CRI_V2 : CRI_V3;
  const pluginKey = ["plugins", plugin];
  return {
    file,
    version,
    pluginKey,
    handlersKey: [...pluginKey, "containerd", "runtimes"],
    defaultKey: [...pluginKey, "containerd", "default_runtime_name"],
  };
}

function versionOf(file: ConfigFile): number | undefined {
  const version = file.names([]).length === 0 ? 2 : file.get(["version"]);
  if (version === undefined || version === 1 || version === 2 || version === 3 || version === 4) {
    return version;
  }
  throw new SliceError(
    "BAD_CONFIG",
    `${file.path}: config version ${JSON.stringify(version)} is not known`,
    "versions 1 to 4 are; for a later one, adapt oci-config/engines/containerd-v3.toml by hand",
  );
}

export function handlerNames(layers: readonly Layer[]): string[] {
  return [...new Set(layers.flatMap(({ file, handlersKey }) => file.names(handlersKey)))];
}

/** Undefined if there is no such handler, or if it has a shim of its own. */
export function programOfHandler(layers: readonly Layer[], name: string): string | undefined {
  const setting = (...key: string[]): string | undefined =>
    layers
      .flatMap(({ file, handlersKey }) => file.string([...handlersKey, name, ...key]) ?? [])
      .at(-1);
  if (name !== "runc" && !handlerNames(layers).includes(name)) return undefined;
  const isRunc = (setting("runtime_type") ?? RUNC_SHIM).startsWith("io.containerd.runc.");
  return isRunc ? (setting("options", "BinaryName") ?? "runc") : undefined;
}

export function isCriDisabled({ layers }: ContainerdConfig): boolean {
  return layers
    .flatMap(({ file }) => file.strings(["disabled_plugins"]) ?? [])
    .some((name) => [CRI_V1, CRI_V2, CRI_V3].includes(name));
}

type Dump = Readonly<{ merged?: Layer; complaint?: string }>;

/** containerd's merged view of copies of the files, as they are on disk or with the edits so far. */
export function dumpCopies(host: Host, config: ContainerdConfig, text: "original" | "text"): Dump {
  const { layers, reader } = config;
  if (reader === undefined) return {};
  // The copies are flat: the first imports all the others, by their names in the same directory.
  const texts = layers.map(({ file }, index) => {
    const copy = new ConfigFile(file.path, TOML_SYNTAX, file[text]);
    const imports = index === 0 ? layers.slice(1).map((_, other) => String(other + 1)) : [];
    if (copy.get(["imports"]) !== undefined) copy.set(["imports"], imports);
    return copy.text;
  });
  return host.withTemporaryFiles(texts, ([root = ""]) => dump(host, reader, root));
}

function dump(host: Host, reader: Daemon, path: string): Dump {
  const { output, complaint } = host.run(reader, ["--config", path, "config", "dump"]);
  if (complaint !== undefined || output === "") return { complaint };
  return { merged: layerOf(new ConfigFile("containerd config dump", TOML_SYNTAX, output)) };
}
