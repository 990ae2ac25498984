// What `doctor` says of Slurm.
import { dirname, isAbsolute, join } from "node:path";
import { readBytes } from "../install/host.js";
import type { Host } from "../install/installer.js";
import { FOREIGN_NOTE, readOciSetup, unprepared } from "../integrations/slurm/oci-conf.js";
import { installedRelease, releaseOfPlugin } from "../install/slurm-plugin.js";
import { findListings, findSlurmConf, plugstackOf } from "../install/slurm-plugstack.js";

/** `isBroken` marks what stops Slurm itself from working. */
export type SlurmFinding = Readonly<{ problem: string; remedy: string; isBroken?: true }>;

const REINSTALL = "run `gpuslice install slurm`";
const BROKEN = { remedy: REINSTALL, isBroken: true } as const;

/** Empty if all is well, and undefined on a host without Slurm. */
export function checkSlurm(host: Host): SlurmFinding[] | undefined {
  const slurmConf = findSlurmConf(host, process.env.SLURM_CONF);
  if (slurmConf === undefined) return undefined;
  const plugstack = plugstackOf(host, slurmConf);
  const [listing] = findListings(host, plugstack);
  if (!listing) {
    const problem = `${plugstack} does not list the plugin, so Slurm's shards are not enforced`;
    return [{ problem, remedy: REINSTALL }];
  }
  return [...checkPlugin(listing.plugin), ...checkContainers(host, slurmConf)];
}

function checkPlugin(path: string): SlurmFinding[] {
  if (!isAbsolute(path)) return []; // Slurm finds it in its PluginDir
  const plugin = readBytes(path);
  if (!plugin) return [{ problem: `the Slurm plugin ${path} is missing`, ...BROKEN }];
  const [built = "unknown", installed = built] = [releaseOfPlugin(plugin), installedRelease()];
  if (built === installed) return [];
  const problem = `${path} was built for Slurm ${built}, and this host runs ${installed}`;
  return [{ problem, ...BROKEN }];
}

function checkContainers(host: Host, slurmConf: string): SlurmFinding[] {
  const path = join(dirname(slurmConf), "oci.conf");
  const setup = readOciSetup(host.readText, path);
  if (setup === "foreign") return [{ problem: FOREIGN_NOTE, remedy: "use runc or crun there" }];
  return setup === "unprepared" ? [unprepared(path)] : [];
}
