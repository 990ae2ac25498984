// `gpuslice check`: shows what a request means and would get, without creating a slice.
import { SliceError } from "../../base/errors.js";
import { quote, toJson } from "../../base/text.js";
import { withoutSources } from "../../policy/request/request.js";
import { type Pairs, parsePairs, readRequestOnHost } from "../../policy/request/sources.js";
import { loadConfig } from "../../store/config-file.js";
import { type Command, JSON_OPTION, STRING_OPTION } from "../command.js";
import { describeDecision } from "../describe-decision.js";
import { describeRequest } from "../describe-request.js";

function pairsOf(option: string, entries: readonly string[]): Pairs {
  const bare = entries.find((entry) => !entry.includes("="));
  if (bare === undefined) return parsePairs(entries);
  throw new SliceError("BAD_USAGE", `${option} ${quote(bare)} has no value`, "write KEY=VALUE");
}

const pairs = { ...STRING_OPTION, array: true, default: [] as string[] } as const;

const command: Command<{ annotation: string[]; env: string[]; json: boolean }> = {
  command: "check",
  describe:
    "Show how a request is read, and what this host would give it; needs no GPU and no root",
  builder: (yargs) =>
    yargs
      .option("annotation", { ...pairs, describe: "KEY=VALUE, as given to the engine" })
      .option("env", { ...pairs, alias: "e", describe: "NAME=VALUE in the container" })
      .option("json", JSON_OPTION)
      .example("$0 check --annotation gpuslice.memory=8g", ""),
  handler: (argv) => {
    const config = loadConfig(argv.config);
    const environment = pairsOf("--env", argv.env);
    const annotations = pairsOf("--annotation", argv.annotation);
    const request = readRequestOnHost(annotations, environment, config);
    const hasIgnored = Object.keys(environment).some((name) => name !== config.userVariable);
    if (!config.readEnvironment && hasIgnored) {
      console.error("gpuslice: this host ignores the environment (readEnvironment is false)");
    }
    console.log(argv.json ? toJson(withoutSources(request)) : describeRequest(request));
    const { lines, warnings } = describeDecision(request, config);
    const print = argv.json ? console.error : console.log;
    if (lines.length > 0)
      print(["", "On this host:", ...lines.map((line) => `  ${line}`)].join("\n"));
    for (const warning of warnings) console.error(`gpuslice: ${warning}`);
  },
};
export default command;
