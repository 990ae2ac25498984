// `gpuslice doctor`: runs the host checks and prints their findings.
import { escapeControls, toJson } from "../../base/text.js";
import { runChecks, type DoctorOptions } from "../../doctor/doctor.js";
import type { Finding, Status } from "../../doctor/finding.js";
import { type Colour, paint } from "../colour.js";
import { type Command, JSON_OPTION, PREFIX_OPTION, STRING_OPTION } from "../command.js";

const COLOURS: Readonly<Record<Status, Colour>> = {
  ok: "green",
  skip: "cyan",
  warn: "yellow",
  fail: "red",
};

function describe({ check, status, detail, remedy }: Finding): string {
  const head = `${status.padEnd(4)}  ${check.padEnd(14)}  `;
  const line = `${head.replace(status, paint(COLOURS[status], status))}${escapeControls(detail)}`;
  return remedy ? `${line}\n${" ".repeat(head.length)}-> ${escapeControls(remedy)}` : line;
}

const command: Command<Omit<DoctorOptions, "config"> & { json: boolean }> = {
  command: "doctor",
  describe: "Check this host, and prove on a GPU that the limits hold",
  builder: (yargs) =>
    yargs
      .parserConfiguration({ "duplicate-arguments-array": false })
      .option("gpu", {
        ...STRING_OPTION,
        describe: "The GPU for the proof: an index or a UUID",
        defaultDescription: "the least busy",
      })
      .option("proof", {
        type: "boolean",
        default: true,
        describe: "Try a slice for some seconds; --no-proof runs nothing on a GPU",
      })
      .option("swap", {
        type: "boolean",
        describe: "Move a trial slice to host RAM and back, even with --no-proof",
        defaultDescription: "if the host uses swap",
      })
      .option("prefix", PREFIX_OPTION)
      .option("json", JSON_OPTION),
  handler: async (argv) => {
    const findings: Finding[] = [];
    for await (const finding of runChecks(argv)) {
      findings.push(finding);
      if (!argv.json) console.log(describe(finding));
    }
    if (argv.json) console.log(toJson(findings));
    if (findings.some(({ status }) => status === "fail")) process.exitCode = 1;
  },
};
export default command;
