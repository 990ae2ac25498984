// `gpuslice install mount-points`, and its `uninstall`.
import { statSync } from "node:fs";
import type { Argv } from "yargs";
import { hasErrno, messageOf, SliceError } from "../base/errors.js";
import * as points from "../inject/host-mount-points.js";
import { type GlobalOptions, STRING_OPTION } from "./command.js";

const VERBS = {
  install: {
    plan: points.planCreation,
    apply: points.createMountPoint,
    action: "create",
    done: "Created",
  },
  uninstall: {
    plan: points.planRemoval,
    apply: points.removeMountPoint,
    action: "remove",
    done: "Removed",
  },
} as const;

export function addMountPointsCommand(yargs: Argv<GlobalOptions>, verb: keyof typeof VERBS): void {
  const { plan, apply, action, done } = VERBS[verb];
  yargs.command(
    "mount-points",
    "Empty mount points, so that `run` and Slurm jobs see the real /etc",
    (command) =>
      command
        .parserConfiguration({ "duplicate-arguments-array": false })
        .option("dir", { ...STRING_OPTION, default: "/etc", describe: "Or a volume used as /etc" })
        .option("dry-run", { type: "boolean", describe: "Show the changes, and make none" }),
    ({ dir, dryRun }) => {
      try {
        if (!statSync(dir).isDirectory()) throw new Error("it is not a directory");
        const paths = plan(dir);
        if (paths.length === 0) console.log("Nothing to change.");
        for (const path of paths) {
          if (!dryRun) apply(path);
          console.log(`${dryRun ? `Would ${action}` : done} ${path}`);
        }
      } catch (cause) {
        if (cause instanceof SliceError) throw cause;
        const problem = `cannot ${action} the mount points in ${dir} (${messageOf(cause)})`;
        if (hasErrno(cause, "EACCES", "EPERM")) {
          throw new SliceError("NOT_PERMITTED", problem, "use sudo", { cause });
        }
        throw new SliceError("HOST_FAULT", problem, "it must be a writable directory", { cause });
      }
    },
  );
}
