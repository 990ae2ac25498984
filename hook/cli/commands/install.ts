// `gpuslice install ENGINE`: gets a plan from the engine's installer, and applies or prints it.
import type { Argv } from "yargs";
import { agent } from "../../install/agent.js";
import { applyChange, describeChange, pendingChanges } from "../../install/apply.js";
import { containerd } from "../../install/containerd.js";
import { docker } from "../../install/docker.js";
import { thisHost } from "../../install/host.js";
import type { Installer } from "../../install/installer.js";
import { podman } from "../../install/podman.js";
import { slurm } from "../../install/slurm.js";
import { loadConfig } from "../../store/config-file.js";
import { type Command, type GlobalOptions, PREFIX_OPTION } from "../command.js";
import { addMountPointsCommand } from "../install-mount-points.js";

const INSTALLERS = [docker, containerd, podman, slurm, agent];

type Verb = "install" | "uninstall";

/** `install` or `uninstall`, with a subcommand for each engine. */
export function setupCommand(verb: Verb, describe: string): Command {
  const names = INSTALLERS.map(({ name }) => name).join(", ");
  return {
    command: verb,
    describe,
    builder: (yargs) => {
      for (const installer of INSTALLERS) addEngine(yargs, verb, installer);
      addMountPointsCommand(yargs, verb);
      return yargs.demandCommand(1, `name an engine: ${names}`);
    },
    handler: () => undefined,
  };
}

function addEngine(yargs: Argv<GlobalOptions>, verb: Verb, installer: Installer): void {
  yargs.command(
    installer.name,
    installer.describe,
    (engine) => {
      engine.options({ ...installer.options, ...(verb === "install" && installer.installOptions) });
      return engine
        .parserConfiguration({ "duplicate-arguments-array": false })
        .option("prefix", PREFIX_OPTION)
        .option("dry-run", { type: "boolean", describe: "Show the changes, and make none" });
    },
    (argv) => {
      // The hook would refuse every GPU container if its configuration were invalid.
      if (verb === "install" && argv.config !== undefined) loadConfig(argv.config);
      const plan = installer[verb](thisHost(argv.prefix, argv.config), argv);
      const pending = pendingChanges(plan);
      const perform = argv.dryRun ? describeChange : applyChange;
      for (const change of pending) process.stdout.write(perform(change));
      if (pending.length === 0) console.log("Nothing to change.");
      if (!argv.dryRun) for (const step of plan) if (typeof step === "string") console.log(step);
    },
  );
}

export default setupCommand("install", "Set an engine up to give out GPU slices");
