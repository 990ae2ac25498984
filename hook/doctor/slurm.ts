// Checks that Slurm loads the plugin, that the plugin fits Slurm's release, and that oci.conf is
// set up. A finding is a failure if it stops Slurm itself from working.
import { dirname, isAbsolute, join } from "node:path";
import { readBytes } from "../install/host.js";
import type { Host } from "../install/installer.js";
import { installedRelease, releaseOfPlugin } from "../install/slurm-plugin.js";
import { findListings, findSlurmConf, plugstackOf } from "../install/slurm-plugstack.js";
import { FOREIGN_NOTE, readOciSetup, unprepared } from "../integrations/slurm/oci-conf.js";
import { fail, type Finding, ok, warn } from "./finding.js";

const CHECK = "slurm";
const REINSTALL = "run `gpuslice install slurm`";

/** No findings on a host without Slurm. */
export function checkSlurm(host: Host): Finding[] {
  const slurmConf = findSlurmConf(host, process.env.SLURM_CONF);
  if (slurmConf === undefined) return [];
  const plugstack = plugstackOf(host, slurmConf);
  const [listing] = findListings(host, plugstack);
  if (!listing) {
    const problem = `${plugstack} does not list the plugin, so Slurm's shards are not enforced`;
    return [warn(CHECK, problem, REINSTALL)];
  }
  const problems = [...checkPlugin(listing.plugin), ...checkOciConf(host, slurmConf)];
  return problems.length > 0
    ? problems
    : [ok(CHECK, "the plugin is listed, and fits this release")];
}

function checkPlugin(path: string): Finding[] {
  if (!isAbsolute(path)) return []; // Slurm finds it in its PluginDir
  const plugin = readBytes(path);
  if (!plugin) return [fail(CHECK, `the Slurm plugin ${path} is missing`, REINSTALL)];
  const [built = "unknown", installed = built] = [releaseOfPlugin(plugin), installedRelease()];
  if (built === installed) return [];
  const problem = `${path} was built for Slurm ${built}, and this host runs ${installed}`;
  return [fail(CHECK, problem, REINSTALL)];
}

function checkOciConf(host: Host, slurmConf: string): Finding[] {
  const path = join(dirname(slurmConf), "oci.conf");
  const setup = readOciSetup(host.readText, path);
  if (setup === "foreign") return [warn(CHECK, FOREIGN_NOTE, "use runc or crun there")];
  const { problem, remedy } = unprepared(path);
  return setup === "unprepared" ? [warn(CHECK, problem, remedy)] : [];
}
