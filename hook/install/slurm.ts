// Installs into Slurm: builds the plugin, lists it in plugstack.conf, and adds gpuslice to the
// commands in oci.conf if the site has one.
import { dirname, join, resolve } from "node:path";
import { SliceError } from "../base/errors.js";
import { quote } from "../base/text.js";
import { filesOf } from "../integrations/slurm/conf.js";
import {
  FOREIGN_NOTE,
  PREAMBLE,
  readOciSetup,
  withPreamble,
} from "../integrations/slurm/oci-conf.js";
import { DEFAULT_PREFIX } from "./host.js";
import {
  type FileChange,
  pathOption,
  type Host,
  type Installer,
  type InstallOptions,
} from "./installer.js";
import { buildPlugin } from "./slurm-plugin.js";
import * as stack from "./slurm-plugstack.js";

/** The executable's path in the files of oci-config/engines. */
const PACKAGED_EXECUTABLE = "/usr/bin/gpuslice";

export const slurm: Installer = {
  name: "slurm",
  describe: "Slurm, for jobs that ask for shards",
  options: {
    file: pathOption("The list of SPANK plugins", "as slurm.conf says"),
    "slurm-conf": pathOption("Slurm's configuration", "SLURM_CONF, or /etc/slurm/slurm.conf"),
  },
  installOptions: {
    include: pathOption("The directory that has slurm/spank.h", "that of the installed Slurm"),
  },

  install(host, options) {
    const { plugstack, ociConf } = locate(host, options);
    if (plugstack === undefined) {
      throw new SliceError(
        "NOT_FOUND",
        "this host has no slurm.conf of its own",
        "name it with --slurm-conf; on a configless node, give any path with --file, and run " +
          "this command on the controller last",
      );
    }
    if (stack.looksLikeSlurmConf(host.readText(plugstack) ?? "")) {
      throw new SliceError(
        "BAD_USAGE",
        `${plugstack} holds KEY=VALUE lines, so it is not a list of SPANK plugins`,
        "name slurm.conf with --slurm-conf, and plugstack.conf with --file",
      );
    }
    const executable = host.executable();
    const fragment = (name: string): string =>
      host
        .asset(`oci-config/engines/${name}`)
        .toString()
        .replace(DEFAULT_PREFIX, requirePlainPath(host.prefix))
        .replace(PACKAGED_EXECUTABLE, requirePlainPath(executable.path));
    const config = host.config === undefined ? "" : ` config=${requirePlainPath(host.config)}`;
    const line = `${fragment("slurm-plugstack.conf").trim()}${config}\n`;
    const isForeign = ociConf !== undefined && readOciSetup(host.readText, ociConf) === "foreign";
    const preamble = isForeign ? "" : (PREAMBLE.exec(fragment("slurm-oci.conf"))?.[0] ?? "");

    const plugin = buildPlugin(host, options.include as string | undefined);
    const listed = stack.findListings(host, plugstack)[0]?.path ?? plugstack;
    return [
      ...executable.changes,
      { path: pluginPath(host), content: plugin },
      ...editOciConf(host, ociConf, preamble),
      ...edit(host, listed, (text) => stack.withLine(text, line)),
      "Nothing needs reloading: Slurm reads its plugins whenever a step starts.",
      `Every node and login host that reads ${plugstack} needs this command, and needs it ` +
        "again after each upgrade of Slurm.",
      ...(isForeign ? [`Note that ${FOREIGN_NOTE}.`] : []),
    ];
  },

  uninstall(host, options) {
    const { plugstack, ociConf } = locate(host, options);
    const listings = plugstack === undefined ? [] : stack.findListings(host, plugstack);
    return [
      ...listings.flatMap(({ path }) => edit(host, path, (text) => stack.withLine(text, ""))),
      ...editOciConf(host, ociConf, ""),
      { path: pluginPath(host), content: undefined },
      ...(listings.length > 0 ? ["Steps that are running keep their limits until they end."] : []),
    ];
  },
};

function pluginPath(host: Host): string {
  return join(host.prefix, "slurm", stack.PLUGIN_NAME);
}

function locate(host: Host, options: InstallOptions): { plugstack?: string; ociConf?: string } {
  const named = (options["slurm-conf"] as string | undefined) ?? process.env.SLURM_CONF;
  const found = stack.findSlurmConf(host, named);
  if (named !== undefined && found === undefined) {
    throw new SliceError(
      "NOT_FOUND",
      `${named} does not exist`,
      "give the path of slurm.conf with --slurm-conf",
    );
  }
  const slurmConf = found?.startsWith(stack.CONFIGLESS_CACHE) ? undefined : found;
  const usual = slurmConf && stack.plugstackOf(host, slurmConf);
  return {
    plugstack: options.file === undefined ? usual : resolve(options.file),
    ociConf: slurmConf && join(dirname(slurmConf), "oci.conf"),
  };
}

function editOciConf(host: Host, ociConf: string | undefined, preamble: string): FileChange[] {
  const paths = ociConf === undefined ? [] : filesOf(host.readText, ociConf);
  return paths.flatMap((path) => edit(host, path, (text) => withPreamble(text, preamble)));
}

function edit(host: Host, path: string, change: (text: string) => string): FileChange[] {
  const old = host.readText(path) ?? "";
  const content = change(old);
  return content === old ? [] : [{ path, content, backup: true }];
}

/** Slurm's files have no way to quote a path, and a shell reads the one in oci.conf. */
function requirePlainPath(path: string): string {
  if (/^[\w/.+@:-]+$/.test(path)) return path;
  throw new SliceError(
    "BAD_USAGE",
    `Slurm cannot take the path ${quote(path)}`,
    "use one with only letters, digits and _/.+@:-",
  );
}
