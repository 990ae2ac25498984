// gpuslice(1), made from the executable's own --help so that the two cannot differ.
import { description, version } from "../package.json";

type Help = (words: readonly string[]) => string;
type Entry = { term: string; text: string };

const EXAMPLE = `sudo gpuslice install docker && sudo systemctl reload docker
docker run --gpus device=0 --annotation gpuslice.memory=8g IMAGE`;

const FILES: readonly Entry[] = [
  { term: "/etc/gpuslice/config.json", text: "The configuration; optional." },
  { term: "/usr/local/libexec/gpuslice", text: "The programs that engines call." },
  { term: "/usr/share/doc/gpuslice", text: "The manual." },
];

export function manPage(help: Help): string {
  const top = help([]);
  const common = entries(top, "Options");
  return [
    `.TH GPUSLICE 1 "" "gpuslice ${version}"`,
    ".SH NAME",
    `gpuslice \\- ${escape(description)}`,
    ".SH SYNOPSIS",
    "\\fBgpuslice\\fR \\fIcommand\\fR [\\fIoptions\\fR]",
    ".SH OPTIONS",
    ...common.flatMap(tagged),
    ".SH COMMANDS",
    ...entries(top, "Commands").flatMap((command) => commandSection(help, command, common)),
    ".SH EXIT STATUS",
    "0 on success, 2 for a bad request, option or config, and 1 for any other failure.",
    ".SH FILES",
    ...FILES.flatMap(tagged),
    ".SH EXAMPLE",
    ".nf",
    escape(EXAMPLE),
    ".fi",
    "",
  ].join("\n");
}

function commandSection(help: Help, command: Entry, common: readonly Entry[]): string[] {
  const words = command.term.split(" ").filter((word) => /^[a-z]/.test(word));
  const text = help(words.slice(1));
  const own = [...entries(text, "Positionals"), ...entries(text, "Options")].filter(
    ({ term }) => !common.some((option) => option.term === term),
  );
  const inner = entries(text, "Commands").filter(({ term }) =>
    term.startsWith(`${words.join(" ")} `),
  );
  return [
    `.SS "${escape(command.term)}"`,
    `${escape(command.text)}.`,
    ...own.flatMap(tagged),
    ...inner.flatMap((subcommand) => commandSection(help, subcommand, common)),
  ];
}

/** One of the two-column lists in a help text. A line that is indented far continues the last. */
function entries(help: string, heading: string): Entry[] {
  const block = new RegExp(`^${heading}:\\n((?: .*\\n)+)`, "m").exec(help)?.[1] ?? "";
  return block
    .split(/^(?= {2}\S| {6}-)/m)
    .filter((item) => item !== "")
    .map((item) => {
      const [term = "", ...rest] = item.trim().split(/\s{2,}/);
      const text = rest.join(" ").replace(/ ?\[(boolean|string|number|array)\]/, "");
      return { term, text };
    });
}

function tagged({ term, text }: Entry): string[] {
  return [".TP", `\\fB${escape(term)}\\fR`, escape(text)];
}

function escape(text: string): string {
  return text
    .replaceAll("\\", "\\e")
    .replaceAll("-", "\\-")
    .replace(/^(?=[.'])/gm, "\\&");
}
