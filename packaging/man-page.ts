// gpuslice(1), made from the executable's own --help, the manual's table of annotations and the
// configuration's schema, so that it cannot differ from them.
import { description, version } from "../package.json";
import { configKeys } from "./config-keys.js";

type Help = (words: readonly string[]) => string;
type Entry = { term: string; text: string };

const EXAMPLE = `sudo gpuslice install docker && sudo systemctl reload docker
docker run --gpus device=0 --annotation gpuslice.memory=8g IMAGE
sudo gpuslice run --gpus auto --memory 30g --swap --name model -- ./serve
sudo gpuslice suspend model`;

const FILES: readonly Entry[] = [
  { term: "/etc/gpuslice/config.json", text: "The configuration; optional." },
  { term: "/run/gpuslice", text: "The slices that are running or waiting." },
  { term: "/var/lib/gpuslice/history", text: "The history, from which reports are made." },
  { term: "/var/log/gpuslice.log", text: "The log of starts, changes, ends and refusals." },
  { term: "/usr/local/libexec/gpuslice", text: "The programs that engines call." },
  { term: "/usr/share/doc/gpuslice", text: "The manual, with the pages named above under docs." },
];

/** `requestsPage` is the text of docs/requests.md. */
export function manPage(help: Help, requestsPage: string): string {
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
    ".SH ANNOTATIONS",
    "A container asks for a slice with these, or with the environment variables beside them.",
    ...tableRows(requestsPage, "Annotation").flatMap(([name, variable, text = ""]) =>
      tagged({ term: [name, variable].filter(Boolean).join(", "), text }),
    ),
    ".SH CONFIGURATION",
    "The keys of the configuration file, which is JSON with comments. All are optional.",
    ...configKeys().flatMap(({ key, text }) => tagged({ term: key, text })),
    ".SH EXIT STATUS",
    "0 on success, 2 for a bad request, option or config, and 1 for any other failure.",
    "\\fBrun\\fR ends as its command does, or with 126 if it cannot start it and 127 if it cannot find it.",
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

/** The cells, as plain text, of the Markdown table whose first column has this heading. */
function tableRows(page: string, heading: string): string[][] {
  const rows = new RegExp(`^\\| ${heading} .*\\n.*\\n((?:\\|.*\\n)+)`, "m").exec(page)?.[1];
  if (!rows) throw new Error(`the man page needs the manual's table with the column "${heading}"`);
  return rows
    .replace(/\[([^\]]+)\]\(([^)#]*)[^)]*\)/g, (_, text: string, file: string) =>
      file ? `${text} (${file})` : text,
    )
    .replaceAll("`", "")
    .trim()
    .split("\n")
    .map((row) =>
      row
        .split("|")
        .slice(1, -1)
        .map((cell) => cell.trim()),
    );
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
