// `gpuslice slurm`: the commands that the Slurm plugin and oci.conf call during a job step.
import { writeSync } from "node:fs";
import { messageOf } from "../../base/errors.js";
import { openLog } from "../../base/log.js";
import { addSliceToBundle } from "../../integrations/slurm/container.js";
import { parseOptions } from "../../integrations/slurm/request.js";
import {
  attachTask,
  beginStep,
  endStep,
  markStep,
  type StepState,
} from "../../integrations/slurm/steps.js";
import type { Config } from "../../policy/config.js";
import { loadConfig } from "../../store/config-file.js";
import type { Command } from "../command.js";

const optional = { type: "string" } as const;
const required = { type: "string", demandOption: true } as const;
const JOB = {
  job: required,
  node: required,
  daemon: { type: "number", demandOption: true },
} as const;
const OPTIONS = { memory: optional, compute: optional, priority: optional };
const STEP = {
  ...{ ...JOB, ...OPTIONS, name: required, gres: required, visible: optional, bundle: optional },
  ...{
    uid: { type: "number" } as const,
    "node-gres": required,
    "slurm-conf": required,
    qos: optional,
  },
};
const ticket = { type: "string", coerce: (text: string) => JSON.parse(text) as StepState } as const;

/** The plugin parses NAME=VALUE lines and shows the rest to the user (native/slurm/helper.h). */
function reply(notes: readonly string[], fields: Record<string, string | undefined> = {}): void {
  for (const [name, value] of Object.entries(fields)) if (value) writeSync(1, `${name}=${value}\n`);
  for (const note of notes) writeSync(1, `gpuslice: ${note}\n`);
}

/** Logs an error for the administrator, and rethrows it for the job's owner to see. */
function logged<T>(path: string | undefined, id: string, action: (config: Config) => T): T {
  const config = loadConfig(path);
  try {
    return action(config);
  } catch (error) {
    openLog(config.logFile).error({ engine: "slurm", id }, messageOf(error));
    throw error;
  }
}

const command: Command = {
  command: "slurm",
  describe: "Called by the Slurm plugin and by oci.conf",
  builder: (yargs) =>
    yargs
      .command("check", "Check a job's options", OPTIONS, (argv) => void parseOptions(argv))
      .command(
        "begin",
        "Have the calling slurmstepd hold its job's slice",
        (call) => call.options(STEP),
        (argv) => {
          const begun = logged(argv.config, argv.job, (config) => beginStep(config, argv));
          reply(begun.notes, { ticket: JSON.stringify(begun.state), visible: begun.visible });
        },
      )
      .command(
        "mark",
        "Mark the whole GPUs of a job that has no slice",
        (call) => call.options(STEP),
        (argv) => logged(argv.config, argv.job, (config) => markStep(config, argv)),
      )
      .command(
        "attach",
        "Put the calling task under the slice",
        (call) => call.option("ticket", { ...ticket, demandOption: true }),
        (argv) => attachTask(loadConfig(argv.config), argv.ticket, process.ppid),
      )
      .command(
        "end",
        "Have the calling slurmstepd release the slice",
        (call) => call.options({ ...JOB, ticket }),
        (argv) => reply(endStep(loadConfig(argv.config), argv, argv.ticket)),
      )
      .command(
        "container",
        "Add the caller's slice to an OCI bundle",
        { bundle: required },
        (argv) => addSliceToBundle(argv.bundle),
      )
      .demandCommand(1, "`gpuslice install slurm` sets Slurm up to call this"),
  handler: () => undefined,
};
export default command;
