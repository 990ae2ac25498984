// Takes the place of cliui's string-utils.js in the bundle. That one breaks --help in the middle of
// words, and cliui's CommonJS build, which does not, adds 30 ms to the start of every command.
export { stripVTControlCharacters as stripAnsi } from "node:util";

/** Breaks at spaces, and inside a word only if that is longer than a line. */
export function wrap(text: string, width: number): string {
  const columns = Math.max(1, Math.floor(width));
  const fitting = new RegExp(`\\S.{0,${columns - 1}}(?= |$)|\\S{${columns}}`, "g");
  return text
    .split("\n")
    .flatMap((line) => (line.length > columns ? (line.match(fitting) ?? "") : line))
    .join("\n");
}
