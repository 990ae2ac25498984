// Completes the values that yargs does not know: slices' names, and options that gpuslice parses itself.
import { SliceError } from "../base/errors.js";
import { PRIORITIES } from "../policy/request/slice-settings.js";
import { isActive, swaps } from "../policy/types.js";
import { loadConfig } from "../store/config-file.js";
import { listSlices } from "../store/listing.js";
import type { Slice } from "../store/records.js";

const OPTION_VALUES = new Map<string, readonly string[]>([
  ["--priority", PRIORITIES],
  ["--gpus", ["auto"]],
]);

/** The slices that each command can act on. */
const SLICE_COMMANDS = new Map<string, (slice: Slice) => boolean>([
  ["inspect", () => true],
  ["update", () => true],
  ["suspend", (slice) => swaps(slice) && slice.state === "active"],
  ["resume", (slice) => swaps(slice) && isActive(slice)],
]);

/** Users choose the names, and bash's `compgen -W` expands what it is given. */
const PLAIN_NAME = /^\w[\w.-]*$/;

/** `args` are those with which the completion script calls gpuslice. Undefined leaves it to yargs. */
export function completeValue(args: readonly string[]): readonly string[] | undefined {
  const [flag, , ...words] = args;
  if (flag !== "--get-yargs-completions" || words.pop()?.startsWith("-")) return undefined;
  const at = words.indexOf("--config");
  const config = at < 0 ? undefined : words.splice(at, 2)[1];
  if (words.includes("--") || (at >= 0 && config === undefined)) return []; // the shell offers files
  const isWanted = words.length === 1 && SLICE_COMMANDS.get(words[0] ?? "");
  return isWanted ? namesOf(config, isWanted) : OPTION_VALUES.get(words.at(-1) ?? "");
}

function namesOf(config: string | undefined, isWanted: (slice: Slice) => boolean): string[] {
  try {
    return listSlices(loadConfig(config).stateDir)
      .filter(isWanted)
      .map(({ name, key }) => (PLAIN_NAME.test(name) ? name : key));
  } catch (error) {
    if (error instanceof SliceError) return []; // the command itself will report it
    throw error;
  }
}
