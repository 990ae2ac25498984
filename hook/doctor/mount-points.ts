// Checks whether `gpuslice run` and Slurm jobs see the host's /etc, or a mirror of it.
import { SLICE_DIR } from "../inject/layout.js";
import { missingMountPoints } from "../inject/host-mount-points.js";
import { type Finding, ok, warn } from "./finding.js";

const CHECK = "mount points";
const MIRRORED =
  "`run` and Slurm jobs see a mirror of /etc, where no file can be added or replaced";
const REMEDY = "run `sudo gpuslice install mount-points`";

export function checkMountPoints(): Finding[] {
  const missing = missingMountPoints("/etc");
  if (missing.length === 0) return [ok(CHECK, "`run` and Slurm jobs see the host's own /etc")];
  // Having none is a choice, and makes no difference to containers.
  if (missing.includes(SLICE_DIR))
    return [ok(CHECK, `none, so ${MIRRORED}; to change that, ${REMEDY}`)];
  return [warn(CHECK, `/etc lacks ${missing.join(" and ")}, so ${MIRRORED}`, REMEDY)];
}
