// `gpuslice run`: puts this process in a new slice, and replaces it with the user's command.
import { existsSync, writeSync } from "node:fs";
import { basename, join } from "node:path";
import { messageOf, SliceError } from "../../base/errors.js";
import { quote } from "../../base/text.js";
import { enterSlice } from "../../integrations/run/run.js";
import { execTrailingArguments } from "../../linux/exec.js";
import {
  requestFromOptions,
  type Setting,
  withSliceSettings,
} from "../../policy/request/request.js";
import { loadConfig } from "../../store/config-file.js";
import { type Command, STRING_OPTION } from "../command.js";

type Options = Record<
  Setting | "gpus" | "name" | "wait" | "user" | "priority" | "swap",
  string | undefined
> & {
  quiet: boolean;
};

const EXAMPLE = "gpuslice run --memory 8g --compute 30 -- python train.py";
const UNPRIVILEGED_NOTE =
  "gpuslice: without root this slice reserves nothing, is not in `gpuslice ps`, and is lost " +
  "by a program that drops LD_PRELOAD (--quiet hides this note)\n";

/** execvp's errno cannot say: an unsearchable directory in PATH turns ENOENT into EACCES. */
function exists(program: string): boolean {
  if (program.includes("/")) return existsSync(program);
  return (process.env.PATH ?? "").split(":").some((each) => existsSync(join(each, program)));
}

function lastOf(values: string | string[]): string {
  return String([values].flat().at(-1));
}

const command: Command<Options> = {
  command: "run",
  describe: "Run a command in a slice, with no container",
  builder: (yargs) =>
    yargs
      .usage("Usage: $0 run [options] -- COMMAND [ARGUMENT]...")
      .option("memory", { ...STRING_OPTION, describe: "Limit on each GPU: 8g, 50%, or 0=8g,1=4g" })
      .option("compute", { ...STRING_OPTION, describe: "Cap on GPU time, in percent" })
      .option("weight", { ...STRING_OPTION, describe: "Share under contention (default 100)" })
      .option("priority", {
        ...STRING_OPTION,
        coerce: lastOf,
        describe: "high, normal (the default) or low",
      })
      .option("swap", {
        type: "string", // as a boolean, yargs would read --swap=yes as false
        coerce: lastOf,
        describe: "Let its memory move to host RAM when others need the room",
      })
      .option("gpus", {
        ...STRING_OPTION,
        describe: "auto, auto:N, or indexes or UUIDs as nvidia-smi gives them",
        defaultDescription: "CUDA_VISIBLE_DEVICES, or all",
        coerce: (lists: string | string[]) => [lists].flat().join(","),
      })
      .option("wait", {
        type: "string",
        coerce: lastOf,
        describe: "Queue for room; at most so long, as in --wait=10m",
      })
      .option("user", {
        ...STRING_OPTION,
        coerce: lastOf,
        describe: "Whom to charge (root only)",
        defaultDescription: "the caller",
      })
      .option("name", { ...STRING_OPTION, describe: "For `ps` and `update`", coerce: String })
      .option("quiet", { type: "boolean", alias: "q", default: false, describe: "Print no notes" })
      .strict(false)
      .strictOptions()
      .example(EXAMPLE, ""),
  handler: (argv) => {
    const words = (argv["--"] ?? []) as string[];
    const [program] = words;
    if (program === undefined || argv._.length > 1) {
      throw new SliceError("BAD_USAGE", "the command has to follow --", `for example: ${EXAMPLE}`);
    }
    const config = loadConfig(argv.config);
    const request = withSliceSettings(
      requestFromOptions(argv),
      (["wait", "user", "priority", "swap"] as const).flatMap((setting) => {
        const text =
          ["wait", "swap"].includes(setting) && argv[setting] === "" ? "true" : argv[setting];
        return text === undefined ? [] : { source: `--${setting}`, setting, text };
      }),
    );
    const onWait = (reason: string): void => {
      if (!argv.quiet) writeSync(2, `gpuslice: waiting: ${reason}\n`);
    };
    const name = argv.name ?? `${basename(program)}-${process.pid}`;
    const isRegistered = enterSlice(config, {
      request,
      gpus: argv.gpus,
      name,
      command: program,
      onWait,
    });
    if (!isRegistered && !argv.quiet) writeSync(2, UNPRIVILEGED_NOTE);
    try {
      execTrailingArguments(words.length);
    } catch (cause) {
      const code = exists(program) ? "COMMAND_NOT_RUNNABLE" : "COMMAND_NOT_FOUND";
      const problem = `cannot run ${quote(program)} (${messageOf(cause)})`;
      throw new SliceError(code, problem, "check its name, its permissions and PATH", { cause });
    }
  },
};
export default command;
